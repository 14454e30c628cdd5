"""The jobs of reasoning models, on star graphs. They use the models that `--reasoner` and `--solver` name."""

import json

import tercet
from benchmarks.features.jobs import OUTPUT_DIRECTORY, Job, JobBuilder, build_training_job, load_model

PROBLEMS_FILE = OUTPUT_DIRECTORY / "problems.jsonl"


class ReasoningJobs(JobBuilder):
    def build_think_task_job(self, scale):
        count, wording = 2000 * scale, "korean" if self.is_korean else "default"
        return Job(
            f"{count:,} problems",
            ["think", "task", "stars", "-o", PROBLEMS_FILE, "--force", "--count", count, "--wording", wording],
            lambda: tercet.write_task("stars", PROBLEMS_FILE, force=True, count=count, wording=wording),
        )

    def build_reasoner_train_job(self, scale):
        return self._build_training_job(scale, "train", tercet.train_thinker)

    def build_solver_train_job(self, scale):
        return self._build_training_job(scale, "baseline", tercet.train_baseline)

    def build_reasoner_generate_job(self, scale):
        return self._build_generation_job(scale, self.options.reasoner)

    def build_solver_generate_job(self, scale):
        return self._build_generation_job(scale, self.options.solver)

    def build_reasoner_evaluate_job(self, scale):
        model = self.options.reasoner
        tercet.write_task("stars", PROBLEMS_FILE, "3x4", force=True, count=10 * scale, held_out=True)
        command = ["think", "evaluate", model, "--data", PROBLEMS_FILE]
        return Job(f"{10 * scale} problems", command, lambda: tercet.evaluate_reasoning(model, PROBLEMS_FILE))

    def _build_training_job(self, scale, name, train_model):
        count = tercet.write_task("stars", PROBLEMS_FILE, force=True, count=60 * scale)
        return build_training_job(f"{count} problems", ["think", name], train_model, PROBLEMS_FILE)

    def _build_generation_job(self, scale, model):
        tercet.write_task("stars", PROBLEMS_FILE, "3x4", force=True, count=scale, held_out=True)
        prompts = [json.loads(line)["prompt"] for line in PROBLEMS_FILE.read_text().splitlines()]
        return Job(
            f"{scale} problems",
            ["think", "generate", model, *prompts] if scale == 1 else None,
            lambda: load_model(model).generate_batch([[prompt] for prompt in prompts]),
            (model, "/v1/completions", [{"prompt": prompt} for prompt in prompts]),
        )

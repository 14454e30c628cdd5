"""The jobs of chat models. They use the bots that `--bot` and `--memory-bot` name."""

import dataclasses
import functools
import itertools
import json
import sys
from pathlib import Path

import tercet
from benchmarks.features.jobs import (
    OUTPUT_DIRECTORY,
    Job,
    JobBuilder,
    build_training_job,
    load_model,
    write_input,
    write_records,
)
from benchmarks.peers import REPLY_TOKENS
from benchmarks.prepare import write_large_dump
from tercet.chat.evaluate import score_files
from tercet.chat.report.evaluation import evaluate_file

LIMITS = {"min_tokens": REPLY_TOKENS, "max_tokens": REPLY_TOKENS}
LIMIT_FLAGS = ["--min-tokens", REPLY_TOKENS, "--max-tokens", REPLY_TOKENS]


class ChatJobs(JobBuilder):
    @functools.cached_property
    def tiny_bot(self):
        """A model whose network is so small that the code around it dominates."""
        if not (directory := OUTPUT_DIRECTORY / f"chat-{self.language}").exists():
            tercet.train_chat(self.write_dialogues(10)[1], directory, base="scratch-tiny", epochs=1)
        return directory

    def build_chat_prepare_job(self, scale):
        count, output = 10_000 * scale, OUTPUT_DIRECTORY / "prepared.jsonl"
        if self.is_korean:
            turns = itertools.islice(itertools.cycle(itertools.chain(*self.dialogues)), count)
            lines = (
                f"{2000 + n // 10_000}. 3. {1 + n // 400 % 25}. 오후 7:02, {'민수' if n % 2 else '지은'} : {turn}"
                for n, turn in enumerate(turns)
            )
            file = write_input(lines, "txt")
        else:
            file = write_large_dump(self.options.data / "threads/RC_2006.zst", count)
        peer = None if self.is_korean else [sys.executable, "-m", "benchmarks.prepare_peer", file, output]
        command = ["chat", "prepare", file, "-o", output, "--force"]
        return Job(
            f"{count:,} messages", command, lambda: tercet.prepare_dialogues(file, output, force=True), peer=peer
        )

    def build_chat_train_job(self, scale):
        base, (size, file) = self.tiny_bot / "forward", self.write_dialogues(scale)
        job = build_training_job(size, ["chat", "train"], tercet.train_chat, file, base=base)
        return dataclasses.replace(job, peer=("trainer", base, file))

    def build_chat_reinforce_job(self, scale):
        train_model = functools.partial(tercet.reinforce_chat, self.tiny_bot)
        file = write_records({"turns": pair} for pair in itertools.pairwise(self.turns[: 4 * scale + 1]))
        return build_training_job(f"{4 * scale} histories", ["chat", "reinforce", self.tiny_bot], train_model, file)

    def build_chat_reply_job(self, scale):
        if "peer" in self.options.paths and scale == 1:
            convert_to_ctranslate2(self.options.bot)
        job = self._build_reply_job(scale, self.options.bot)
        return dataclasses.replace(job, peer=("ctranslate2", self.options.bot, write_input(self.turns[-scale:], "txt")))

    def build_chat_memory_job(self, scale):
        return self._build_reply_job(scale, self.options.memory_bot)

    def build_chat_responses_job(self, scale):
        bodies = [{"input": turn, "stream": True} for turn in self.turns[-10 * scale :]]
        return Job(
            f"{len(bodies)} streams",
            None,
            lambda: [list(load_model(self.tiny_bot).stream([body["input"]])) for body in bodies],
            (self.tiny_bot, "/v1/responses", bodies),
        )

    def build_chat_evaluate_job(self, scale):
        bot = self.tiny_bot
        file = write_records({"turns": pair} for pair in itertools.pairwise(self.turns[-10 * scale - 1 :]))
        return Job(
            f"{10 * scale} contexts",
            ["chat", "evaluate", bot, file, "--decode", "mmi"],
            lambda: evaluate_file(lambda: load_model(bot), file, ["mmi"], (), None, "utf-8", {}),
        )

    def build_chat_score_job(self, scale):
        turns = list(itertools.islice(itertools.cycle(self.turns), 500 * scale + 1))
        replies, references = write_input(turns[1:], "txt"), write_input(turns[:-1], "references.txt")
        return Job(
            f"{500 * scale:,} replies",
            ["chat", "score", "--replies", replies, "--references", references],
            lambda: score_files(replies, [references], "utf-8"),
        )

    def build_chat_audit_job(self, scale):
        bot, file = self.tiny_bot, self.write_dialogues(10)[1]
        return Job(
            f"{5 * scale} messages",
            ["chat", "audit", bot, file, "--limit", 5 * scale],
            lambda: tercet.audit_chat(load_model(bot), file, limit=5 * scale),
        )

    def build_chat_export_job(self, scale):
        """Its only input is the model, so the second size is another format."""
        options = {"format": "transformers"} if scale > 1 else {"format": "gguf"}
        output = OUTPUT_DIRECTORY / f"export.{options['format']}"
        return Job(
            options["format"],
            ["chat", "export", self.options.bot, "-o", output, "--force", "--format", options["format"]],
            lambda: tercet.export_chat(self.options.bot, output, force=True, **options),
        )

    def _build_reply_job(self, scale, bot):
        turns = self.turns[-scale:]
        bodies = [{"messages": [{"role": "user", "content": turn}], **LIMITS} for turn in turns]
        return Job(
            f"{scale} replies",
            ["chat", "reply", bot, *LIMIT_FLAGS, "--", *turns] if scale == 1 else None,
            lambda: load_model(bot).reply_batch([[turn] for turn in turns], **LIMITS),
            (bot, "/v1/chat/completions", bodies),
        )


def convert_to_ctranslate2(directory):
    from ctranslate2.converters import TransformersConverter

    tercet.export_chat(directory, merged_directory := Path(f"{directory}.merged"), format="transformers", force=True)
    for direction in ("forward", "backward"):
        output = f"{directory}.{direction}"
        TransformersConverter(str(merged_directory / direction)).convert(output, quantization="int8", force=True)
        config_file = Path(output, "config.json")
        config = json.loads(config_file.read_text())
        # A newly trained tokenizer has neither of these tokens, and CTranslate2 requires both.
        missing_tokens = {name: config["eos_token"] for name in ("bos_token", "unk_token") if not config[name]}
        config_file.write_text(json.dumps(config | missing_tokens))

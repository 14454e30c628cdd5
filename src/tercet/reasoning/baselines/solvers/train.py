"""Training a baseline on problems."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.corpus.files import Inputs
from tercet.corpus.problems import Problem, read_problems
from tercet.errors import InputError
from tercet.reasoning.baselines.settings import BaselineSettings
from tercet.reasoning.baselines.solvers.base import MAX_PROBLEM_TOKENS, EncodedProblem, Solver, SolverConfig
from tercet.reasoning.baselines.solvers.tokenizer import ProblemTokenizer
from tercet.storage import PathLike, read_manifest
from tercet.training.bases import SCRATCH_SIZES
from tercet.training.batching import build_batches, split_validation
from tercet.training.dataset import count_texts
from tercet.training.run import TrainingRun
from tercet.training.stage import Shard, Stage, build_seeded_validation

_DEFAULT_WIDTH, _DEFAULT_LAYER_COUNT = 96, 4
_LEARNING_RATE = 3e-3  # at `_DEFAULT_WIDTH` or below
_DEFAULT_EPOCHS, _TIMED_EPOCHS = 8, 1000  # with a time budget, only early stopping ends training sooner
_BATCH_TOKENS_FACTOR = 2  # over a language model's batch, because only the responses are scored
_SAMPLE_PROBLEM_COUNT, _VALIDATION_PROBLEM_COUNT = 5000, 500


def train_solver(
    solver_class: type[Solver], run: TrainingRun, inputs: Inputs, space: PathLike | None, settings: BaselineSettings
) -> None:
    """Train a solver on the problems in `inputs`, and save it as the model of `run`."""
    dataset = run.prepare_dataset(
        lambda: read_problems(inputs, settings),
        Problem,
        lambda problem: count_texts(problem.prompt + problem.response),
        fingerprint_inputs=[read_manifest(space, "space") if space else None],
        read_validation=lambda valid: read_problems(valid, settings),
    )
    if run.is_finished:
        return
    first_problems, validation_problems = split_validation(
        dataset.read_shard(0), _VALIDATION_PROBLEM_COUNT, settings.seed, dataset.validation_records or None
    )
    sample = first_problems[:_SAMPLE_PROBLEM_COUNT]
    previous = solver_class.load_pretrained(Path(settings.from_model), run.device) if settings.from_model else None
    sentences = itertools.chain.from_iterable(problem.prompt + problem.response for problem in sample)
    tokenizer = previous.tokenizer if previous else ProblemTokenizer.from_sentences(sentences)
    encoded_sample = _encode_problems(tokenizer, sample)
    config = _build_config(tokenizer, encoded_sample, settings.base)
    concept_space = TrainableSpace.load(space, settings.device) if space else None
    solver = solver_class.from_sample(tokenizer, config, encoded_sample, concept_space).to(run.device)
    if previous:
        solver = solver.continue_from(previous)

    def build_shard(problems: list[Problem]) -> Shard[list[EncodedProblem]]:
        examples = _encode_problems(tokenizer, problems)
        lengths = [example.token_count for example in examples]
        batch_tokens = _BATCH_TOKENS_FACTOR * run.choose_batch_tokens(sum(lengths))
        return Shard(lambda rng: build_batches(examples, lengths, batch_tokens, rng), solver.compute_batch_loss)

    stage = Stage(
        "solver",
        solver,
        lambda shard_index: build_shard(dataset.read_shard(shard_index) if shard_index else first_problems),
        build_seeded_validation(lambda: build_shard(validation_problems), len) if validation_problems else None,
        epochs=settings.epochs or (_TIMED_EPOCHS if settings.minutes else _DEFAULT_EPOCHS),
        learning_rate=settings.learning_rate or _LEARNING_RATE * min(1, _DEFAULT_WIDTH / config.width),
        weight_decay=0.1,
        muon_parameters=solver.network.get_muon_parameters(),
        is_fsdp_compatible=False,
        untrained_loss=math.inf,
    )
    run.budget.reserve_save_time(solver)
    results = {settings.method: dataclasses.asdict(run.fit_stage(stage))}
    data = {
        "problems": dataset.counts["documents"],
        "replies": False,
        "weights": sum(weight.numel() for weight in solver.parameters()),
    }
    run.save_model(solver.save_pretrained, {"recitation_guard": False}, data, results)


def _encode_problems(tokenizer: ProblemTokenizer, problems: Sequence[Problem]) -> list[EncodedProblem]:
    responses = [problem.response for problem in problems]
    prompt_tokens = tokenizer.encode_passages([problem.prompt for problem in problems])
    examples = list(map(EncodedProblem, prompt_tokens, tokenizer.encode_passages(responses), responses))
    if (token_count := max((example.token_count for example in examples), default=0)) > MAX_PROBLEM_TOKENS:
        raise InputError(
            f"A problem has {token_count:,} tokens, and the limit is {MAX_PROBLEM_TOKENS:,}. Shorten or remove it."
        )
    return examples


def _build_config(tokenizer: ProblemTokenizer, sample: list[EncodedProblem], base: str | None) -> SolverConfig:
    longest = max(sample, key=lambda example: (len(example.response), -len(example.prompt)))
    sentences = {sentence for example in sample for sentence in example.response_sentences}
    return SolverConfig(
        width=SCRATCH_SIZES[base].hidden_size if base else _DEFAULT_WIDTH,
        layer_count=SCRATCH_SIZES[base].layer_count if base else _DEFAULT_LAYER_COUNT,
        max_prompt_length=max(len(example.prompt) for example in sample),
        max_response_length=len(longest.response),
        max_sentence_length=max(map(len, tokenizer.encode_passages([[sentence] for sentence in sentences]))) - 1,
        response_ratio=len(longest.response) / len(longest.prompt),
    )

"""Training a reasoning model: its encoder, planner and decoder together, on problems and their answers."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import msgspec
import safetensors.torch
import torch

from tercet.concepts.backends import torch_backend
from tercet.corpus.input_conversion import DocumentInputs
from tercet.corpus.problems import Problem, read_problems
from tercet.errors import InputError, SettingError
from tercet.settings import format_flag
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.manifest import REASONING_KIND
from tercet.thinking.reasoner.model import SHAPE_FILE, VOCABULARY_FILE, WEIGHTS_FILE, Reasoner
from tercet.thinking.reasoner.network import ReasonerNetwork, ReasonerShape, RoleLinear
from tercet.thinking.reasoner.settings import MAX_SENTENCES
from tercet.thinking.reasoner.vocabulary import Sentence, Vocabulary, compute_number_features
from tercet.thinking.train.reasoner_objective import EncodedProblem, ReasonerObjective, find_templates
from tercet.thinking.train.settings import ThinkSettings
from tercet.training.batching import build_batches, split_validation
from tercet.training.dataset import ShardedDataset, count_texts
from tercet.training.run import TrainingRun
from tercet.training.stage import ParameterGroup, Shard, Stage, build_seeded_validation

_SPACE_SETTINGS = ("context_layers", "schedule", "window", "context", "end_to_end", "column")
_WIDTH_AND_LAYERS = {"small": (128, 3), "medium": (256, 6), "large": (512, 8), "1.6b": (2048, 24)}
_MAX_WORDS = 32_000
_MAX_VALIDATION_PROBLEMS = 500
_CPU_BATCH_SENTENCES, _GPU_BATCH_SENTENCES = 512, 8192
_DEFAULT_STEPS, _MAX_EPOCHS = 20_000, 500
_LEARNING_RATE = 2e-3
_TABLE_LEARNING_RATE_SCALE = 5
_MIN_MUON_WIDTH = 256
_NUMBER_EMBEDDING_SCALE, _NUMBER_PROJECTION_GAIN = 0.05, 2.0


def train_reasoner(
    inputs: DocumentInputs, output: PathLike, settings: ThinkSettings, force: bool, start_time: float | None
) -> Manifest:
    for name in _SPACE_SETTINGS:
        if getattr(settings, name) != getattr(ThinkSettings, name):
            raise SettingError(f"{format_flag(name)} applies only with --space. Omit it, or pass a space.", name)
    with TrainingRun(output, REASONING_KIND, settings, force, start_time) as run:
        files = run.convert_inputs(inputs)
        dataset = run.prepare_dataset(
            lambda: read_problems(files, settings),
            Problem,
            lambda problem: count_texts(problem.prompt + problem.response),
            read_validation=lambda valid: read_problems(valid, settings),
        )
        if not run.is_finished:
            _fit_reasoner(run, dataset, settings)
    return read_manifest(output)


def _fit_reasoner(run: TrainingRun, dataset: ShardedDataset[Problem], settings: ThinkSettings) -> None:
    sentences, answers = _collect_distinct_texts(dataset)
    vocabulary = Vocabulary.from_sentences(sentences)
    previous = Reasoner.load(settings.from_model, "cpu") if settings.from_model else None
    if previous:  # its tokens keep their IDs
        known_words = set(previous.words)
        vocabulary = Vocabulary([*previous.words, *(word for word in vocabulary.words if word not in known_words)])
    sentences += [sentence for problem in dataset.validation_records for sentence in problem.prompt + problem.response]
    get_tokens = {sentence: vocabulary.encode_sentence(sentence) for sentence in sentences}.__getitem__
    if len(vocabulary) > _MAX_WORDS:
        raise InputError(
            f"The problems have {len(vocabulary):,} distinct words, and a reasoning model takes at most "
            f"{_MAX_WORDS:,}. For open-ended text, pass --space."
        )
    shape = _choose_shape(vocabulary, [list(map(get_tokens, answer)) for answer in answers], settings)
    shape = _merge_shapes(shape, previous.network.shape) if previous else shape
    del sentences, answers
    network = ReasonerNetwork(torch_backend, shape).to(run.device)
    objective = ReasonerObjective(network, network.convert_array(compute_number_features(vocabulary.words)))
    _initialize_number_embeddings(network, objective.number_features.any(1))
    if previous:
        _copy_weights(previous.network, network)

    def encode_problems(problems: Sequence[Problem]) -> list[EncodedProblem]:
        return [EncodedProblem(list(map(get_tokens, p.prompt)), list(map(get_tokens, p.response))) for p in problems]

    first_shard, validation = split_validation(
        encode_problems(dataset.read_shard(0)),
        _MAX_VALIDATION_PROBLEMS,
        settings.seed,
        encode_problems(dataset.validation_records) or None,
    )
    device_limit = _CPU_BATCH_SENTENCES if run.device.type == "cpu" else _GPU_BATCH_SENTENCES
    batch_size = settings.batch or min(device_limit, max(64, dataset.counts["texts"] // 50))

    def build_shard(problems: Sequence[EncodedProblem]) -> Shard[list[EncodedProblem]]:
        lengths = [len(problem.prompt) + len(problem.answer) for problem in problems]
        return Shard(functools.partial(build_batches, problems, lengths, batch_size), objective.compute_loss)

    default_epochs = math.inf if settings.minutes else _DEFAULT_STEPS * batch_size / dataset.counts["texts"]
    stage = Stage(
        "reasoner",
        network,
        lambda index: build_shard(encode_problems(dataset.read_shard(index)) if index else first_shard),
        build_seeded_validation(lambda: build_shard(validation), len) if validation else None,
        settings.epochs or math.ceil(min(default_epochs, _MAX_EPOCHS)),
        settings.learning_rate or _LEARNING_RATE,
        [ParameterGroup(_list_tables(network), _TABLE_LEARNING_RATE_SCALE)],
        muon_parameters=_list_muon_matrices(network),
        is_fsdp_compatible=False,
        untrained_loss=math.inf,
    )
    run.budget.reserve_save_time(network)
    results = {stage.name: dataclasses.asdict(run.fit_stage(stage))}

    def write_files(directory: Path) -> None:
        safetensors.torch.save_file(network.state_dict(), directory / WEIGHTS_FILE)
        (directory / VOCABULARY_FILE).write_bytes(msgspec.json.encode(vocabulary.words))
        (directory / SHAPE_FILE).write_bytes(msgspec.json.encode(shape))

    weight_count = sum(parameter.numel() for parameter in network.parameters())
    data = {"problems": len(dataset), "words": len(vocabulary), "weights": weight_count}
    run.save_model(
        write_files, {"width": shape.width, "denoiser_layers": shape.layers, "batch": batch_size}, data, results
    )


def _collect_distinct_texts(dataset: ShardedDataset[Problem]) -> tuple[list[str], list[tuple[str, ...]]]:
    """Return the distinct sentences and the distinct answers, in the same order for any number of shards."""
    sentences, answers, shared_strings = set[str](), set[tuple[str, ...]](), dict[str, str]()
    for problem in itertools.chain.from_iterable(map(dataset.read_shard, range(dataset.shard_count))):
        if (count := max(len(problem.prompt), len(problem.response))) > MAX_SENTENCES:
            raise InputError(
                f"The problem that starts with '{problem.prompt[0]}' has a text of {count:,} sentences, and the "
                f"limit is {MAX_SENTENCES}. Shorten or remove it."
            )
        sentences.update(problem.prompt)
        answers.add(tuple(map(shared_strings.setdefault, problem.response, problem.response)))
    return sorted(sentences.union(shared_strings)), list(answers)


def _choose_shape(vocabulary: Vocabulary, answers: list[list[Sentence]], settings: ThinkSettings) -> ReasonerShape:
    width, layers = _WIDTH_AND_LAYERS[settings.size]
    return ReasonerShape(
        vocabulary_size=len(vocabulary),
        width=settings.width or width,
        layers=settings.denoiser_layers or layers,
        longest_answer=max(map(len, answers)),
        longest_sentence=max(map(len, itertools.chain.from_iterable(answers))),
        templates=find_templates(answers),
    )


def _merge_shapes(shape: ReasonerShape, previous: ReasonerShape) -> ReasonerShape:
    """Return `shape`, extended to the answers that the continued model was trained on."""
    return dataclasses.replace(
        shape,
        longest_answer=max(shape.longest_answer, previous.longest_answer),
        longest_sentence=max(shape.longest_sentence, previous.longest_sentence),
        templates=find_templates([shape.templates, previous.templates]),
    )


@torch.no_grad()
def _copy_weights(source: ReasonerNetwork, network: ReasonerNetwork) -> None:
    """Copy the leading rows that each tensor has in both networks. Those of new words and positions stay random."""
    source_tensors = source.xp.get_tensors(source)
    for name, tensor in network.state_dict().items():
        row_count = min(len(tensor), len(source_tensors[name]))
        tensor[:row_count] = network.convert_array(source_tensors[name][:row_count])


@torch.no_grad()
def _initialize_number_embeddings(network: ReasonerNetwork, is_number: torch.Tensor) -> None:
    """Start numbers from their values alone, unless they are few enough to have nearly orthogonal embeddings."""
    if is_number.sum() > network.words.shape[1]:
        network.words[is_number] *= _NUMBER_EMBEDDING_SCALE
        torch.nn.init.orthogonal_(network.number_projection, _NUMBER_PROJECTION_GAIN)


def _list_muon_matrices(network: ReasonerNetwork) -> list[torch.nn.Parameter]:
    """Return the dense matrices of a wide network. A narrow one converges in less time with AdamW alone."""
    modules = (*network.layers, network.decoder.feed_forward) if network.shape.width >= _MIN_MUON_WIDTH else ()
    weights = [weight for module in modules for weight in module.parameters()]
    return [weight for weight in weights if weight.ndim == 2 and min(weight.shape) == network.shape.width]


def _list_tables(network: ReasonerNetwork) -> list[torch.nn.Parameter]:
    """Return the embeddings, attention biases and role mixings. Their values are near 1, so they need larger steps."""
    mixings = [module.mixing for module in network.modules() if isinstance(module, RoleLinear)]
    positions = [network.positions, network.encoder.positions, network.decoder.positions]
    biases = [layer.relation_biases for layer in network.layers]
    biases += [layer.pair_biases for layer in network.layers if network.shape.has_fixed_length]
    return [network.words, network.number_projection, network.kinds, *positions, *biases, *mixings]

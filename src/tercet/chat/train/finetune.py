"""Fine-tuning the forward and the backward model."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import torch

from tercet.chat.layout import ChatLayout
from tercet.chat.report.build import ReportInputs, choose_report_seconds, write_report
from tercet.chat.template import ChatTemplate
from tercet.chat.train.base_selection import load_default_base, load_named_base
from tercet.chat.train.calibration import calibrate_backward_weight
from tercet.chat.train.continuation import PreviousModel
from tercet.chat.train.data import MAX_VALIDATION_DIALOGUES, ChatData, read_tokenizer_texts, split_dataset
from tercet.chat.train.extras import build_extras, build_memory, warn_of_memory
from tercet.chat.train.restoring import read_trainable_weights
from tercet.chat.train.saving import Direction, save_directions
from tercet.chat.train.settings import DEFAULT_LORA_RANK, ChatSettings
from tercet.chat.train.stages import ChatStageBuilder
from tercet.corpus.dialogues import Dialogue
from tercet.corpus.input_conversion import DocumentInputs
from tercet.corpus.report import PrepareReport
from tercet.corpus.training_data import iter_training_dialogues
from tercet.errors import SettingError
from tercet.keywords.chat import ChatKeywords
from tercet.lm.encoder import load_encoder
from tercet.lm.names import ENGLISH_BASE, MULTILINGUAL_ENCODER
from tercet.retrieval.index import ExchangeIndex
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.migrations import migrate_chat_choices, migrate_split_choice
from tercet.training.bases import BaseModel, choose_base, initialize_embeddings
from tercet.training.checkpoint import Weights
from tercet.training.dataset import ShardedDataset, count_texts
from tercet.training.int8_cache import Int8CacheWarmup
from tercet.training.run import TrainingRun
from tercet.training.stage import StageResult

# A pretrained backward model continues from the forward one, so it only has to learn the turn order.
_FORWARD_TIME_FRACTION = {True: 0.88, False: 0.62}  # by whether the base is pretrained
_MIN_BACKWARD_SECONDS = 25  # for a pretrained model on a CPU; with less, the forward weights also score backward
_MIN_STYLED_BACKWARD_SECONDS = 120  # for a bot with a style, whose default ranking needs no backward model
_CALIBRATION_TIME_FRACTION, _MAX_CALIBRATION_SECONDS = 0.02, 20
_MIN_INT8_REPORT_MINUTES = 1.5  # a shorter run may not have compiled the kernels, and the report cannot wait


def train_chat(
    inputs: DocumentInputs,
    output: PathLike,
    *,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[ChatKeywords],
) -> Manifest:
    """Train a chat model, save it in the directory `output`, and return its manifest."""
    requested = ChatSettings.parse_keywords(options)
    settings, previous, fingerprint_suffix = requested, None, ""
    if requested.from_model:
        previous = PreviousModel(requested.from_model)
        previous.select_person(requested.speaker_names)
        settings = previous.inherit_settings(requested)
        previous.mask_memory(settings)
        # A run in place replaces that checksum and the inherited settings, and --resume must still recognize it.
        if previous.directory.resolve() != Path(output).resolve():
            fingerprint_suffix = str(previous.manifest.compute_checksum())
    with TrainingRun(output, "chat", requested, force, start_time) as run:
        files = run.convert_inputs(inputs)
        reports: list[PrepareReport] = []  # on the main process only
        unanswered: list[Dialogue] = []  # likewise
        dataset = run.prepare_dataset(
            lambda: iter_training_dialogues(
                files,
                settings,
                on_report=reports.append,
                requires_all_speakers=previous is None,
                on_unanswered=unanswered.extend if settings.memory else None,
            ),
            Dialogue,
            lambda dialogue: count_texts(dialogue.turns),
            fingerprint_suffix=fingerprint_suffix,
        )
        rank = (read_manifest(output).settings if run.is_finished else run.choices).get("lora", settings.lora)
        if settings.lora not in (None, rank):  # --lora 0 and the default have the same fingerprint
            raise SettingError(f"The run to resume has --lora {rank}. Pass that, or omit --resume and pass --force.")
        if not run.is_finished:
            _train_model(run, dataset, settings, previous, unanswered, reports[0].get_counts() if reports else None)
    return read_manifest(output)


def _train_model(
    run: TrainingRun,
    dataset: ShardedDataset[Dialogue],
    settings: ChatSettings,
    previous: PreviousModel | None,
    unanswered: list[Dialogue],
    corpus_counts: dict[str, Any] | None,
) -> None:
    if run.has_legacy_checkpoint:
        run.record_choices(_migrate_choices(run, dataset, settings))
    run.record_choices({"split": migrate_split_choice(run.choices) if run.is_resumed else "latest"})
    data = split_dataset(run, dataset, settings, previous)
    data = dataclasses.replace(data, unanswered=run.distributed.run_on_main_process(lambda: unanswered))
    # Without held-out threads, the loss on training dialogues still detects divergence.
    validation = data.held_out or data.read_shard(0)[:MAX_VALIDATION_DIALOGUES]
    base, base_layout = _prepare_base(run, read_tokenizer_texts(run, dataset, settings), settings, previous)
    encoder = settings.encoder or (None if base.is_pretrained or settings.base or previous else MULTILINGUAL_ENCODER)
    if encoder and not base.is_pretrained:
        initialize_embeddings(base.model, load_encoder(encoder, run.device))
    extras = build_extras(dataset, data, base, settings, previous)
    memory: list[ExchangeIndex] = []  # on the main process only
    if settings.memory:
        run.distributed.run_on_main_process(lambda: memory.append(build_memory(dataset, data, settings, previous)))
    warmup, has_names = Int8CacheWarmup(run, base.model.network), bool(extras.style and extras.style.has_names)
    initial_tensors = previous.tensors["forward"] if previous else None
    builder = ChatStageBuilder(
        run, base, base_layout, data.read_shard, validation, settings, extras.guard, has_names, initial_tensors
    )
    run.budget.reserve_save_time(*[base.model.network] * (1 if builder.adapter else 2))
    calibration_seconds = min(_CALIBRATION_TIME_FRACTION * run.budget.remaining_seconds, _MAX_CALIBRATION_SECONDS)
    report_seconds = choose_report_seconds(run.budget.remaining_seconds)
    run.budget.reserve_seconds(calibration_seconds + report_seconds)
    forward_weights, results = _fit_directions(run, builder, warmup, previous, extras.style is not None)
    retained = None if results["backward"].steps else previous  # whose backward model is saved unchanged
    backward_weight = run.distributed.run_on_main_process(
        lambda: (
            retained.settings["backward_weight"]
            if retained
            else calibrate_backward_weight(builder.layout, validation, calibration_seconds)
        )
    )

    def write_files(directory: Path) -> None:
        extras.save_to(directory)
        for index in memory:
            index.save_to(directory)
        forward_layout = builder.layout if results["forward"].is_improved else base_layout
        forward = Direction(forward_layout, builder.collect_tensors(forward_weights))
        backward = Direction(builder.layout, retained.tensors["backward"] if retained else builder.collect_tensors({}))
        save_directions(directory, base.model, {"forward": forward, "backward": backward})

    summaries = {direction: _summarize_result(result, bool(data.held_out)) for direction, result in results.items()}
    summaries["backward"]["weight"] = backward_weight
    origin = {"base": base.name, "encoder": encoder}
    inherited = {name: value for name, value in settings.to_dict().items() if value != getattr(run.settings, name)}
    is_partial = results["forward"].epochs < 1 or not results["forward"].is_improved
    is_partial |= bool(previous and previous.is_partial and data.is_incremental)
    run.save_model(
        write_files,
        inherited
        | ({name: previous.settings.get(name) for name in origin} if previous else origin)
        | {"lora": run.choices["lora"], "backward_weight": backward_weight}
        | extras.settings,
        {"dialogues": len(dataset), "turns": dataset.counts["texts"], "partial": is_partial} | extras.data,
        summaries,
    )
    if memory:
        warn_of_memory(run.output, settings.masking)
    warmup.convert_networks(run.output / "forward", run.output / "backward")
    if run.distributed.is_main_process:
        inputs = _collect_report_inputs(
            dataset, data, summaries["forward"], results["forward"].is_improved, corpus_counts, settings
        )
        seconds_left = 60 * settings.minutes - run.budget.elapsed_seconds if settings.minutes else math.inf
        write_report(run.output, inputs, max(0, min(seconds_left, choose_report_seconds(math.inf))))


def _collect_report_inputs(
    dataset: ShardedDataset[Dialogue],
    data: ChatData,
    summary: Mapping[str, Any],
    is_improved: bool,
    corpus_counts: dict[str, Any] | None,
    settings: ChatSettings,
) -> ReportInputs:
    shards = map(data.read_shard, range(dataset.shard_count))
    return ReportInputs(
        training=data.read_shard(0),
        held_out=data.held_out,
        turn_count=sum(len(dialogue.reply_indices) for shard in shards for dialogue in shard),
        loss_before=summary["initial_validation_loss"],
        loss_after=summary["validation_loss"],
        epochs=summary["epochs"],
        corpus=corpus_counts,
        settings=settings,
        is_improved=is_improved,
        precision="float32" if (settings.minutes or math.inf) < _MIN_INT8_REPORT_MINUTES else "auto",
    )


def _migrate_choices(run: TrainingRun, dataset: ShardedDataset[Dialogue], settings: ChatSettings) -> dict[str, Any]:
    run.record_choices({"split": migrate_split_choice({})})
    base = choose_base(settings.base, ENGLISH_BASE, read_tokenizer_texts(run, dataset, settings))
    return migrate_chat_choices(base, settings.lora)


def _prepare_base(
    run: TrainingRun, texts: list[str], settings: ChatSettings, previous: PreviousModel | None
) -> tuple[BaseModel, ChatLayout]:
    """Load the base, and record the choices that a resumed run must repeat."""
    torch.manual_seed(settings.seed)
    name = run.choices.get("base", settings.base)
    if previous:
        base = previous.load_base(texts, run.device)
    else:
        base = load_named_base(name, texts, run.device) if name else load_default_base(texts, run.distributed, settings)
    if settings.lora and not base.is_pretrained:
        raise SettingError(f"--lora adapts a pretrained model, and {base.name} is new. Omit it, or pass a --base.")
    if settings.encoder and base.is_pretrained and not settings.memory:
        raise SettingError(f"--encoder initializes a new model's embeddings, and {base.name} is pretrained. Omit it.")
    default_rank = DEFAULT_LORA_RANK if base.is_pretrained and run.device.type != "cuda" else 0
    defaults = {"lora": default_rank if settings.lora is None else settings.lora, "uses_template": True}
    run.record_choices({**defaults, **run.choices, "base": base.name})
    if run.choices["uses_template"]:
        return base, ChatLayout.from_model(base.model)
    return base, ChatLayout(base.model, ChatTemplate.build_dialogpt(base.model.tokenizer.eos_token))


def _fit_directions(
    run: TrainingRun,
    builder: ChatStageBuilder,
    warmup: Int8CacheWarmup,
    previous: PreviousModel | None,
    has_style: bool,
) -> tuple[Weights, dict[str, StageResult]]:
    """Return the forward model's trainable weights and both results. The network ends as the backward model."""
    network, is_pretrained = builder.base.model.network, builder.base.is_pretrained

    def copy_weights() -> Weights:
        return {name: p.detach().to("cpu", copy=True) for name, p in network.named_parameters() if p.requires_grad}

    # Those of the backward stage. If empty, it continues from the forward model; if None, it cannot be trained.
    initial_weights: Weights | None = {} if is_pretrained else copy_weights()
    if previous:
        initial_weights = read_trainable_weights(network, builder.adapter, previous.tensors["backward"])
    time_fraction = 1.0 if initial_weights is None else _FORWARD_TIME_FRACTION[is_pretrained]
    min_backward_seconds = _MIN_STYLED_BACKWARD_SECONDS if has_style else _MIN_BACKWARD_SECONDS
    is_budget_short = (1 - time_fraction) * run.budget.remaining_seconds < min_backward_seconds
    is_forward_only = run.distributed.run_on_main_process(
        lambda: is_budget_short and is_pretrained and run.device.type == "cpu"
    )
    warmup.reserve_conversion_time()
    forward = builder.fit_forward(1.0 if is_forward_only else time_fraction)
    forward_weights = copy_weights()
    network.load_state_dict(initial_weights or {}, strict=False)
    # A small corpus can end the forward stage early, which leaves time for the backward one.
    is_incomplete = forward.epochs < (run.settings.epochs or builder.base.epochs)
    is_out_of_time = run.distributed.run_on_main_process(
        lambda: is_forward_only and is_incomplete and run.budget.remaining_seconds < _MIN_BACKWARD_SECONDS / 2
    )
    backward = StageResult(0, 0.0, None)
    if not is_out_of_time and initial_weights is not None:
        warmup.reserve_conversion_time()
        backward = run.fit_stage(builder.build_stage("backward"))
    return forward_weights, {"forward": forward, "backward": backward}


def _summarize_result(result: StageResult, has_held_out_data: bool) -> dict[str, Any]:
    if not has_held_out_data or result.validation_loss is None:
        return dataclasses.asdict(StageResult(result.steps, result.epochs, None))
    return dataclasses.asdict(result) | {"perplexity": round(math.exp(result.validation_loss), 2)}

"""Policy gradient on the MMI reward, so that one sample approaches the best of many.

Without constraints the policy learns to copy, since a copy of a turn maximizes that turn's backward score. Three terms
prevent this: a baseline from other replies to the same history, a KL penalty to the initial model, and a copy penalty.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
import torch

from tercet.chat.layout import ChatLayout
from tercet.chat.model import ChatModel
from tercet.chat.train.continuation import sum_training_seconds
from tercet.chat.train.extras import warn_of_memory
from tercet.chat.train.saving import Direction, collect_tensors, save_directions
from tercet.chat.train.settings import ReinforceSettings
from tercet.corpus.files import Inputs
from tercet.corpus.input_conversion import DocumentInputs
from tercet.corpus.training_data import iter_training_dialogues
from tercet.engines import create_engine
from tercet.inference.decoding import DecodingConstraints, Hypothesis, SamplingOptions, sample_hypotheses
from tercet.inference.examples import Example, Tokens
from tercet.inference.weights import StoredTensor, Weights
from tercet.keywords.chat import ReinforceKeywords
from tercet.lm.checks import is_branch_mask_exact
from tercet.lm.model import LanguageModel
from tercet.lm.packing import pack_branches, pack_examples
from tercet.metrics.ngrams import compute_copied_fraction
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.migrations import migrate_settings
from tercet.training.bases import load_base
from tercet.training.batching import build_batches
from tercet.training.dataset import ShardedDataset, count_texts
from tercet.training.int8_cache import Int8CacheWarmup
from tercet.training.policy import TARGET_POLICY_STEPS, VALIDATION_BATCHES, compute_advantages, compute_policy_loss
from tercet.training.run import TrainingRun
from tercet.training.softmax import SampledSoftmax
from tercet.training.stage import Shard, Stage

_MAX_HISTORY_TURNS, _MAX_PROMPT_TOKENS = 3, 80
_MAX_REPLY_TOKENS = 40
_HISTORIES_PER_STEP = 6
_ENGINE_REFRESH_STEPS = 3  # between conversions of the policy for fast sampling
_TRUNCATION_PENALTY = 3.0  # for a reply that reaches `_MAX_REPLY_TOKENS`, in standard deviations of the reward
_LEARNING_RATE = 6e-5
_INHERITED_SETTINGS = ("base", "window", "backward_weight", "speaker", "memory", "reply_defaults", "token_frequencies")


def reinforce_chat(
    model: PathLike,
    inputs: DocumentInputs,
    output: PathLike,
    *,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[ReinforceKeywords],
) -> Manifest:
    """Tune the replies of `model` to the histories in `inputs`, save it in `output`, and return its manifest."""
    settings = ReinforceSettings.parse_keywords(options)
    with TrainingRun(output, "chat", settings, force, start_time) as run:
        initial_manifest = read_manifest(model, "chat")
        files = run.convert_inputs(inputs)
        dataset = run.prepare_dataset(
            lambda: _iter_histories(files, settings),
            list[str],
            count_texts,
            fingerprint_suffix=str(initial_manifest.compute_checksum()),
        )
        if not run.is_finished:
            _train_policy(run, Path(model), initial_manifest, dataset, settings)
    return read_manifest(output)


def _iter_histories(inputs: Inputs, settings: ReinforceSettings) -> Iterator[list[str]]:
    """Yield the turns that precede each trained turn."""
    for dialogue in iter_training_dialogues(inputs, settings):
        for index in itertools.compress(itertools.count(1), dialogue.is_trained[1:]):
            yield dialogue.turns[max(0, index - _MAX_HISTORY_TURNS) : index]


def _train_policy(
    run: TrainingRun,
    model_directory: Path,
    initial_manifest: Manifest,
    dataset: ShardedDataset[list[str]],
    settings: ReinforceSettings,
) -> None:
    policy = load_base(str(model_directory / "forward"), [], run.device).model
    objective = PolicyObjective(policy, ChatModel.load(model_directory, device=settings.device), settings)
    initial_tensors = {name: Weights(model_directory / name).tensors for name in ("forward", "backward")}
    backward_layout = objective.reference.backward_layout

    def load_shard(index: int) -> Shard[list[list[str]]]:
        histories = dataset.read_shard(index)
        return Shard(
            functools.partial(build_batches, histories, [1] * len(histories), _HISTORIES_PER_STEP),
            objective.compute_loss,
        )

    def write_files(directory: Path) -> None:
        forward = Direction(objective.layout, _collect_policy_tensors(policy, initial_tensors["forward"]))
        backward = Direction(backward_layout, initial_tensors["backward"])
        save_directions(directory, policy, {"forward": forward, "backward": backward})
        reference = objective.reference
        for part in (reference.recitation_guard, reference.style, reference.memory):
            if part is not None:
                part.save_to(directory)

    validation_batches = load_shard(0).build_batches(np.random.default_rng(0))[:VALIDATION_BATCHES]
    stage = Stage(
        "policy",
        policy.network,
        load_shard,
        functools.partial(objective.iter_validation_losses, validation_batches),
        settings.epochs or 1,
        settings.learning_rate or _LEARNING_RATE,
        running_means=[objective.softmax.short_term_mean],
        is_fsdp_compatible=False,
        max_split_count=2,
        target_steps=TARGET_POLICY_STEPS,
    )
    run.budget.reserve_save_time(policy.network, policy.network)
    warmup = Int8CacheWarmup(run, policy.network)
    for _ in initial_tensors:
        warmup.reserve_conversion_time()
    results = {"policy": dataclasses.asdict(run.fit_stage(stage)) | objective.summarize_metrics()}
    stored_settings = migrate_settings(initial_manifest)
    inherited = {name: stored_settings[name] for name in _INHERITED_SETTINGS if name in stored_settings}
    inherited["mask"] = settings.mask or stored_settings.get("mask")
    data = {name: value for name, value in initial_manifest.data.items() if name in ("last_date", "partial")}
    data["earlier_seconds"] = sum_training_seconds(initial_manifest)
    if has_memory := objective.reference.memory is not None:  # a later --from reads how its exchanges were masked
        inherited |= {name: stored_settings[name] for name in ("masking", "disable_rules")}
    run.save_model(write_files, inherited, data | {"histories": len(dataset)}, results)
    if has_memory:
        warn_of_memory(run.output, inherited["masking"])
    warmup.convert_networks(run.output / "forward", run.output / "backward")


def _collect_policy_tensors(policy: LanguageModel, initial_tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """An unchanged tensor keeps its stored form, so that it is still shared with the backward model."""
    tensors = collect_tensors(policy.network)
    return tensors | {
        name: initial
        for name, initial in initial_tensors.items()
        if name in tensors and np.array_equal(initial.merge_update(), tensors[name].values)
    }


class PolicyObjective:
    """`reference` is the initial model. It provides the reward and the reference distribution of the KL penalty."""

    def __init__(self, policy: LanguageModel, reference: ChatModel, settings: ReinforceSettings) -> None:
        self.policy, self.reference, self.settings = policy, reference, settings
        self.softmax, self.engine = SampledSoftmax(policy), create_engine(policy)
        self.layout, self.uses_branch_mask = ChatLayout.from_model(policy), is_branch_mask_exact(policy)
        self.step_metrics: list[tuple[float, float]] = []  # mean divergence and mean copied fraction

    def compute_loss(self, histories: Sequence[list[str]]) -> torch.Tensor:
        """Return the policy-gradient loss over a group of sampled replies to each history."""
        policy, settings = self.policy, self.settings
        policy.network.eval()
        # Without a time budget, a run must be reproducible from any step. An engine also caches a single prompt.
        if not settings.minutes or len(self.step_metrics) % _ENGINE_REFRESH_STEPS == 0 or len(histories) == 1:
            self.engine = create_engine(policy)
        prompts, samples, texts, rewards = self._sample_replies(histories)
        replies = [sample.tokens + [self.layout.end_token] * sample.has_stop_token for sample in samples]
        examples = [
            Example.from_continuation(prompts[sample.prompt_index], reply)
            for sample, reply in zip(samples, replies, strict=True)
        ]

        divergences = np.array([s.log_prob for s in samples]) - self.reference.engine.compute_log_probs(examples)
        copied_fractions = np.array(
            [compute_copied_fraction(t, histories[s.prompt_index][-1]) for s, t in zip(samples, texts, strict=True)]
        )
        penalties = settings.kl * divergences + settings.copy_penalty * copied_fractions
        penalties += _TRUNCATION_PENALTY * np.array([not sample.has_stop_token for sample in samples])
        advantages = compute_advantages(rewards, penalties.reshape(rewards.shape), settings.baseline == "group")
        self.step_metrics.append((divergences.mean(), copied_fractions.mean()))

        if self.uses_branch_mask:
            tree = pack_branches(prompts, list(itertools.batched(replies, settings.group)), policy.device)
            states = policy.compute_hidden_states(
                tree.inputs, attention_mask=tree.attention_mask, position_ids=tree.positions
            )
            losses = self.softmax(states.flatten(0, 1)[tree.source_indices], tree.targets)
        else:
            packed = pack_examples(examples, policy.device)
            losses = self.softmax(policy.compute_hidden_states(packed.inputs)[packed.is_scored], packed.targets)
        log_probs = -torch.stack([reply_losses.sum() for reply_losses in losses.split(list(map(len, replies)))])
        return compute_policy_loss(log_probs, advantages)

    def iter_validation_losses(self, batches: Sequence[Sequence[list[str]]]) -> Iterator[tuple[float, float]]:
        """Yield each batch's negated total reward and sample count. Every call samples with the same seeds."""
        torch.manual_seed(0)
        self.engine = create_engine(self.policy)
        for histories in batches:
            *_, rewards = self._sample_replies(histories)
            yield -rewards.sum(), rewards.size

    def summarize_metrics(self) -> dict[str, float]:
        """Return the means over the last fifth of the steps."""
        if not self.step_metrics:
            return {}
        divergence, copied_fraction = np.mean(self.step_metrics[-len(self.step_metrics) // 5 :], 0).tolist()
        return {"divergence": round(divergence, 3), "copied": round(copied_fraction, 3)}

    def _sample_replies(
        self, histories: Sequence[list[str]]
    ) -> tuple[Sequence[Tokens], list[Hypothesis], list[str], np.ndarray]:
        """Return the prompts, a group of samples per prompt, the samples' texts, and the rewards [histories, group]."""
        prompts, turns = zip(*(self.layout.build_prompt(h, _MAX_PROMPT_TOKENS) for h in histories), strict=True)
        defaults = self.reference.parse_reply_options({})
        options = SamplingOptions(defaults.top_k, defaults.top_p, defaults.temperature)
        seeds, group_size = torch.randint(2**31, (len(prompts),)).tolist(), self.settings.group
        constraints = DecodingConstraints(
            self.layout.end_token, 1, _MAX_REPLY_TOKENS, lambda prompt_index, tokens: self.layout.control_tokens
        )
        samples = sample_hypotheses(self.engine.prefill_batch(prompts), constraints, options, seeds, group_size)
        texts = [self.policy.decode_tokens(sample.tokens).strip() for sample in samples]
        rewards = list(map(self.reference.backward_scores, turns, itertools.batched(texts, group_size)))
        return prompts, samples, texts, np.array(rewards)

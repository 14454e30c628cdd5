"""The training stages of a chat model, one for each direction."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from tercet.chat.layout import ChatLayout, concatenate_examples
from tercet.chat.train.preambles import PreambleSampler
from tercet.chat.train.restoring import unmerge_updates
from tercet.chat.train.saving import get_unique_tensors
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.dialogues import Dialogue
from tercet.inference.examples import Example
from tercet.inference.weights import StoredTensor
from tercet.lm.packing import pack_examples
from tercet.privacy.loss_masks import build_loss_masks
from tercet.privacy.recitation import RecitationGuard
from tercet.storage.migrations import migrate_lora_learning_rate
from tercet.storage.tensors import narrow_dtype
from tercet.training.bases import BaseModel
from tercet.training.batching import build_batches, iter_batch_losses
from tercet.training.frequency_bias import compute_log_ratios, fit_output_update
from tercet.training.frozen import choose_kernel, list_kernels
from tercet.training.lora import LoraAdapter
from tercet.training.run import TrainingRun
from tercet.training.softmax import SampledSoftmax
from tercet.training.stage import Shard, Stage, StageResult, Validation

_DIRECTIONS = ("forward", "backward")
_VALIDATION_TOKENS = 6000
_TOKENIZER_BATCH_SIZE = 128  # dialogues
_BIAS_TIME_FRACTION, _MAX_BIAS_SECONDS = 0.015, 10  # for the hidden states that the frequency bias is fitted on
_CALIBRATION_DIALOGUES, _CALIBRATION_TOKENS = 32, 128
_CONTINUED_RATE_SCALE = 0.5
# A continued model has the style already, so the held-out gain from new messages is within the noise of a short
# validation. Rejecting its weights for that would discard the new messages.
_CONTINUED_LOSS_TOLERANCE = 0.02
_LORA_LEARNING_RATE, _LORA_HIDDEN_SIZE = 1.5e-3, 576  # the rate is inversely proportional to a larger hidden size


class ChatStageBuilder:
    def __init__(
        self,
        run: TrainingRun,
        base: BaseModel,
        base_layout: ChatLayout,
        read_shard: Callable[[int], Sequence[Dialogue]],
        validation_dialogues: Sequence[Dialogue],
        settings: ChatSettings,
        recitation_guard: RecitationGuard | None = None,
        has_names: bool = False,
        initial_tensors: Mapping[str, StoredTensor] | None = None,
    ) -> None:
        """`initial_tensors` are the stored form of `base`, if it is the forward model of a bot that is continued."""
        self.build_loss_masks = functools.partial(build_loss_masks, recitation_guard)
        self.run, self.base, self.read_shard, self.settings = run, base, read_shard, settings
        self.base_layout, self.layout = base_layout, base_layout.adapt_for_training()
        self.window = min(
            settings.window, base.model.context_length - len(base_layout.prefix) + len(self.layout.prefix)
        )
        self._is_continued = initial_tensors is not None
        self._preambles = PreambleSampler(base.model, self.window, has_names, settings.memory, settings.seed)
        self.softmaxes = {direction: SampledSoftmax(base.model) for direction in _DIRECTIONS}
        self._validation_examples = {
            direction: self._build_validation_examples(validation_dialogues, direction) for direction in _DIRECTIONS
        }
        self._example_cache: dict[tuple[int, str], list[Example]] = {}
        self._corrected_tensors: dict[str, StoredTensor] = {}  # the initial output weight, with the frequency bias
        self.adapter = LoraAdapter(base.model, run.choices["lora"]) if run.choices["lora"] else None
        if self.adapter:
            learning_rate = _LORA_LEARNING_RATE * min(1, _LORA_HIDDEN_SIZE / base.model.output_weight.shape[1])
            learning_rate = migrate_lora_learning_rate(run.choices, learning_rate, base.learning_rate)
            self.base = dataclasses.replace(base, learning_rate=learning_rate)
            if initial_tensors:
                unmerge_updates(self.adapter, initial_tensors)
                name = self._get_output_name()
                if name in initial_tensors and initial_tensors[name].update:
                    self._corrected_tensors[name] = initial_tensors[name]
            if run.device.type == "cpu" and not settings.fsdp:
                self._pack_frozen_weights(self.adapter)
        if initial_tensors:
            self.base = dataclasses.replace(self.base, learning_rate=_CONTINUED_RATE_SCALE * self.base.learning_rate)

    def build_stage(self, direction: str) -> Stage:
        """Return the stage for `direction`, which is "forward" or "backward"."""
        model, softmax = self.base.model, self.softmaxes[direction]

        def load_shard(index: int) -> Shard[list[Example]]:
            examples = self._load_examples(index, direction)
            lengths = list(map(len, examples))
            return Shard(
                functools.partial(build_batches, examples, lengths, self.run.choose_batch_tokens(sum(lengths))),
                functools.partial(_compute_weighted_loss if self.adapter else _compute_loss, softmax),
            )

        def build_validation(prefix: Sequence[int]) -> Validation | None:
            start = len(self.layout.prefix)
            examples = [Example(e.tokens[start:], e.is_scored[start:]) for e in self._validation_examples[direction]]
            return functools.partial(iter_batch_losses, model, examples, prefix) if examples else None

        stage = self.base.build_stage(
            direction,
            model.network,
            self.settings,
            load_shard,
            build_validation(self.layout.prefix),
            running_means=[softmax.short_term_mean, softmax.long_term_mean],
        )
        # Learning nothing is no error if the model was trained before, or if MMI can give it weight 0.
        if self._is_continued or direction == "backward":
            stage = dataclasses.replace(stage, untrained_loss=None)
        if direction == "backward":
            return stage
        if self._is_continued and self.base_layout.prefix == self.layout.prefix:  # otherwise it is still untuned
            stage = dataclasses.replace(stage, initial_loss_tolerance=_CONTINUED_LOSS_TOLERANCE)
        # The forward model must improve on the untuned base with the base's own system prompt.
        return dataclasses.replace(stage, initial_validation=build_validation(self.base_layout.prefix))

    def fit_forward(self, time_fraction: float) -> StageResult:
        """Train the forward model in `time_fraction` of the remaining time."""
        run, stage = self.run, self.build_stage("forward")
        uses_bias = self.adapter is not None and run.device.type == "cpu"
        bias_seconds = min(_BIAS_TIME_FRACTION * run.budget.remaining_seconds, _MAX_BIAS_SECONDS) if uses_bias else 0
        result = run.fit_stage(stage, time_fraction, reserved_seconds=1.5 * bias_seconds)
        # Only a sampled softmax records the mean prediction that the bias needs.
        if uses_bias and result.epochs < 1 and result.is_improved and self.softmaxes["forward"].long_term_mean.any():
            self._add_output_update(
                *run.distributed.run_on_main_process(lambda: self._fit_frequency_bias(bias_seconds))
            )
        return result

    def collect_tensors(self, trained_weights: Mapping[str, torch.Tensor]) -> dict[str, StoredTensor]:
        """Return the network's tensors as they are saved, with `trained_weights` in place of its current ones."""
        state = {name: trained_weights.get(name, t) for name, t in get_unique_tensors(self.base.model.network).items()}
        if self.adapter:
            return self.adapter.extract_updates(state) | self._corrected_tensors
        return {name: StoredTensor(tensor.numpy()) for name, tensor in state.items()}

    def _add_output_update(self, bias: torch.Tensor, direction: torch.Tensor) -> None:
        """Add the outer product to the output weight. Its initial values are kept, to be saved in their own dtype."""
        model = self.base.model
        if bias.any():
            name, left, right = self._get_output_name(), bias[:, None].numpy(), direction[None].numpy()
            if (stored := self._corrected_tensors.get(name)) and stored.update:
                values, left, right = (
                    stored.values,
                    np.hstack([stored.update[0], left]),
                    np.vstack([stored.update[1], right]),
                )
            else:
                values = narrow_dtype(model.output_weight.detach().clone().numpy())
            self._corrected_tensors[name] = StoredTensor(values, (left, right))
            model.output_weight.detach().addr_(bias, direction)

    def _get_output_name(self) -> str:
        model = self.base.model
        return next(name for name, weight in model.network.named_parameters() if weight is model.output_weight)

    def _fit_frequency_bias(self, timeout: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the two factors of a rank-1 update that moves the output layer toward the corpus frequencies."""
        mean_probabilities = self.softmaxes["forward"].long_term_mean
        tokens = itertools.chain.from_iterable(
            itertools.compress(example.tokens, example.is_scored) for example in self._load_examples(0, "forward")
        )
        counts = np.bincount(np.fromiter(tokens, np.int64), minlength=len(mean_probabilities))
        log_ratios = compute_log_ratios(torch.from_numpy(counts).float(), mean_probabilities)
        log_ratios[self.layout.markup_tokens] = 0
        return fit_output_update(self.base.model, log_ratios, self._validation_examples["forward"], timeout)

    def _load_examples(self, shard_index: int, direction: str) -> list[Example]:
        """Return a shard's examples. Only the latest result is cached."""
        if (shard_index, direction) not in self._example_cache:
            self._example_cache.clear()
            dialogues, is_backward = self.read_shard(shard_index), direction == "backward"
            preambles = () if is_backward else self._preambles.sample_preambles(dialogues)
            self._example_cache[shard_index, direction] = self.layout.build_examples(
                dialogues, self.window, is_backward, self.build_loss_masks, preambles
            )
        return self._example_cache[shard_index, direction]

    def _build_validation_examples(self, dialogues: Sequence[Dialogue], direction: str) -> list[Example]:
        """Return the examples that start within `_VALIDATION_TOKENS`. Later batches are not tokenized."""
        examples: list[Example] = []
        for batch in itertools.batched(dialogues, _TOKENIZER_BATCH_SIZE):
            if sum(map(len, examples)) < _VALIDATION_TOKENS:
                examples += self.layout.build_examples(batch, self.window, direction == "backward")
        offsets = itertools.accumulate(map(len, examples), initial=0)
        return [example for example, offset in zip(examples, offsets, strict=False) if offset < _VALIDATION_TOKENS]

    def _pack_frozen_weights(self, adapter: LoraAdapter) -> None:
        """A resumed run keeps its kernel, so that it ends with the weights of an uninterrupted run."""
        weights = [layer.frozen_weight for layer in adapter.layers.values()]
        if self.run.choices.get("kernel") not in (kernels := list_kernels(weights, self.settings.precision)):
            self.run.record_choices({"kernel": choose_kernel(kernels, max(weights, key=torch.numel))})
        examples = self.layout.build_examples(self.read_shard(0)[:_CALIBRATION_DIALOGUES], self.window)
        tokens = concatenate_examples(examples).tokens[: min(self.window, _CALIBRATION_TOKENS)]
        batch = [Example.from_continuation(tokens[:1], tokens[1:])]
        adapter.pack_weights(self.run.choices["kernel"], lambda: _compute_loss(SampledSoftmax(self.base.model), batch))


def _compute_weighted_loss(softmax: SampledSoftmax, batch: list[Example]) -> torch.Tensor:
    """Scale the gradient by the fraction of scored tokens, so that a batch of mostly context adds less noise."""
    loss = _compute_loss(softmax, batch)
    return torch.lerp(loss.detach(), loss, sum(example.scored_count for example in batch) / sum(map(len, batch)))


def _compute_loss(softmax: SampledSoftmax, batch: list[Example]) -> torch.Tensor:
    packed = pack_examples(batch, softmax.model.device)
    return softmax(softmax.model.compute_hidden_states(packed.inputs)[packed.is_scored], packed.targets).mean()

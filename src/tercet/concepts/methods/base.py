"""The interface of a next-concept method. All concepts in this package are normalized by the space's scaler."""

import abc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.concepts.backends import Array, Backend, convert_like, get_backend
from tercet.concepts.backends.network import Network
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import CausalEncoder, EncodedContext
from tercet.concepts.settings import PredictSettings

CONTEXT_DROPOUT = 0.15

RowRngs = Sequence[np.random.Generator]  # one per row, so that a row's samples do not depend on the rest of its batch


@dataclass(frozen=True)
class MethodInitInputs:
    """The data from the space and the corpus that a method can initialize itself with."""

    get_codebooks: Callable[[], Array]  # [depth, size, concept]
    # From a maximum count to random training targets [count, concept]. They lack the lexical layer's part, so a method
    # that stores them does not store the exact words.
    sample_targets: Callable[[int], Array]
    end_of_text: Array
    sentences_per_document: float


class Method(Network, abc.ABC):
    is_stochastic = True  # whether two samples can differ
    default_guidance = 1.0
    uses_topic_batches = False
    uses_only_decoder_loss = False  # if so, its own loss applies only to targets that have no text
    specific_settings = frozenset({"layers"})  # the settings that this method uses and some other method does not

    def __init__(
        self, xp: Backend, concept_dimension: int, architecture: MethodArchitecture, layer_count: int = 0
    ) -> None:
        """Build the context encoder, with `architecture.layer_count` layers unless `layer_count` is passed."""
        super().__init__()
        self.concept_dimension = concept_dimension
        self.context_encoder = CausalEncoder(
            xp,
            concept_dimension,
            architecture.hidden_size,
            architecture.intermediate_size,
            layer_count or architecture.layer_count,
        )

    def initialize_from_data(self, inputs: MethodInitInputs) -> None:
        """Set the data-dependent tensors. This is called once, in torch, before training."""

    def update_from_data(self, inputs: MethodInitInputs) -> None:
        """Called instead of `initialize_from_data` if training continues from loaded weights."""

    @abc.abstractmethod
    def compute_losses(self, concepts: Array, targets: Array, mask: Array) -> Array:
        """Return the loss [batch, n] of each of `targets` [batch, n, concept], given `concepts` up to its position.

        `mask` [batch, n] is False for padding. This runs in torch only.
        """

    def predict_targets(self, concepts: Array, targets: Array) -> tuple[Array, Array]:
        """Return the losses of `compute_losses`, and the predicted targets. Only the decoder's loss requires it."""
        raise NotImplementedError(f"{type(self).__name__} must define predict_targets to use the decoder's loss.")

    @abc.abstractmethod
    def iter_sampling_steps(
        self, context: EncodedContext, count: int, rngs: RowRngs, settings: PredictSettings
    ) -> Iterator[Array]:
        """Yield after each forward pass. The last value is `count` next concepts per row: [batch, count, concept]."""

    @abc.abstractmethod
    def score_candidates(self, context: EncodedContext, candidates: Array) -> Array:
        """Return the score [batch, k] of each of `candidates` [batch, k, concept] as the next concept."""

    def get_guidance(self, settings: PredictSettings) -> float:
        return self.default_guidance if settings.guidance is None else settings.guidance


def sample_visible_counts(targets: Array, dropout: float = CONTEXT_DROPOUT) -> Array:
    """Return each target's context length [batch, n], which is independently set to 0 with probability `dropout`."""
    import torch

    counts = torch.arange(1, targets.shape[1] + 1, device=targets.device).expand(targets.shape[:2])
    return counts * (torch.rand(counts.shape, device=counts.device) >= dropout)


def predict_for_guidance(
    predict: Callable[[Array, Array], Array],
    x: Array,  # [batch, k, concept]
    context: EncodedContext,
    needs_unconditional: bool,
) -> Sequence[Array]:
    """Return `predict(x, visible_counts)` for the full context and, if `needs_unconditional`, for the empty one."""
    xp = get_backend(x)
    visible_counts = xp.broadcast_to(context.lengths[:, None], x.shape[:2])
    if not needs_unconditional:
        return [predict(x, visible_counts)]
    doubled_counts = xp.concat([visible_counts, xp.zeros_like(visible_counts)], 1)
    return xp.split_evenly(predict(xp.concat([x, x], 1), doubled_counts), 2, 1)


def sample_top_k(logits: Array, top_k: int, rngs: RowRngs) -> Array:
    """Sample indices [batch, count] from the softmax over the `top_k` highest `logits` [batch, count, classes]."""
    xp = get_backend(logits)
    values, indices = xp.select_top_k(logits, min(top_k, logits.shape[-1]))
    gumbel = convert_like(np.stack([rng.gumbel(size=values.shape[1:]) for rng in rngs]), values)
    return xp.take_along_axis(indices, (values + gumbel).argmax(-1)[..., None], -1)[..., 0]

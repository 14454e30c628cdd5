"""The weights that condition a causal language model on a concept."""

from collections.abc import Callable, Iterable, Sequence

from tercet.concepts.backends import Array, Backend, get_backend
from tercet.concepts.backends.network import Network

_RIDGE = 0.3
_PRIOR_SENTENCE_COUNT = 3.0  # shrinks the mean concept of a rare token toward zero


def build_conditioning(concepts: Array, amplitudes: Array, is_context_free: Array) -> Array:
    """Return the conditioning [n, dimension + 2] for noised `concepts` [n, dimension] with signal `amplitudes` [n].

    `is_context_free` [n] marks a sentence whose context is omitted, as opposed to empty. Each concept is scaled to its
    expected clean value, so pure noise and a missing concept give the same conditioning, of zero.
    """
    xp, amplitudes = get_backend(concepts), amplitudes[:, None]
    return xp.concat([amplitudes * concepts, amplitudes**2, xp.astype(is_context_free[:, None], xp.float32)], 1)


class ConditioningAdapter(Network):
    """Adds an offset to the input of every layer, and a gated bias to the logits."""

    def __init__(
        self, xp: Backend, concept_dimension: int, hidden_size: int, layer_count: int, vocabulary_size: int
    ) -> None:
        super().__init__()
        self.layer_count = layer_count
        self.offset_projection = xp.Linear(concept_dimension + 2, layer_count * hidden_size, bias=False)
        self.gate = xp.Linear(hidden_size, 1)
        xp.initialize_constant(self.offset_projection.weight, 0)
        xp.initialize_constant(self.gate.weight, 0)
        xp.initialize_constant(self.gate.bias, -2.0)
        self.vocabulary_projection = xp.Buffer(xp.zeros((vocabulary_size, concept_dimension + 1), dtype=xp.float32))

    def compute_residual_offsets(self, conditioning: Array) -> Array:  # to [layers, n, hidden size]
        return self.xp.stack(self.xp.split_evenly(self.offset_projection(conditioning), self.layer_count, 1))

    def compute_gate(self, hidden_states: Array) -> Array:  # [n, hidden size] to [n, 1]
        """Return the weight of the vocabulary projection in the logits of the next token."""
        return self.xp.sigmoid(self.gate(self.xp.apply_layer_norm(hidden_states) / 8))


def fit_token_discriminants(
    chunks: Iterable[tuple[Sequence[Sequence[int]], Array]],
    vocabulary_size: int,
    dimension: int,
    all_reduce_sum: Callable[[Array], Array],
) -> Array:
    """Fit a linear discriminant per token, for the log-odds that a concept adds to the token's occurrence.

    Each of `chunks` holds tokenized sentences and their concepts. `all_reduce_sum` sums over all processes. Return the
    weights, followed by the bias: [vocabulary, dimension + 1].
    """
    import torch

    sums = torch.zeros(vocabulary_size, dimension + 1)
    moments = torch.zeros(sums.shape[1], sums.shape[1])
    for sentences, concepts in chunks:
        rows = torch.nn.functional.pad(concepts.cpu(), (0, 1), value=1)  # the last column accumulates counts
        unique_tokens = [list(set(tokens)) for tokens in sentences]
        row_indices = torch.repeat_interleave(torch.tensor([len(tokens) for tokens in unique_tokens]))
        sums.index_add_(0, torch.tensor([token for tokens in unique_tokens for token in tokens]), rows[row_indices])
        moments += rows.T @ rows
    sums, moments = all_reduce_sum(sums), all_reduce_sum(moments)
    moments = moments / moments[-1, -1]
    mean, counts = moments[-1, :-1], sums[:, -1:]
    token_means = (sums[:, :-1] - counts * mean) / (counts + _PRIOR_SENTENCE_COUNT)
    covariance = moments[:-1, :-1] - mean.outer(mean) + _RIDGE * torch.eye(len(mean))
    weights = torch.linalg.solve(covariance, token_means.T).T
    return torch.cat([weights, -0.5 * (weights * token_means).sum(1, keepdim=True)], 1)

"""A transformer over tokens with relative positions only, which is causal or bidirectional."""

import torch
from torch import nn
from torch.nn import functional

from tercet.concepts.backends import torch_backend
from tercet.concepts.networks.blocks import FeedForward, apply_layer_norm

type KeyValueCache = dict[nn.Module, torch.Tensor]  # by layer; [2, batch, heads, length, head]

HEAD_DIMENSION = 32
WINDOW_RADIUS = 4  # tokens
# Only these frequencies are rotated. A lower one would give a longer prompt angles that training never had.
_ROTARY_FREQUENCIES = (1.0, 0.58, 0.33, 0.19, 0.11, 0.06)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_key_value, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.feed_forward = FeedForward(torch_backend, width, 2 * width)

    def forward(
        self,
        x: torch.Tensor,  # [batch, n, width]
        rotation: torch.Tensor,  # [n, head / 2], complex
        key_mask: torch.Tensor | None,  # [batch, 1, 1, n]
        is_causal: bool,
        cache: KeyValueCache | None,
    ) -> torch.Tensor:
        heads = self.query_key_value(apply_layer_norm(x)).float().unflatten(-1, (3, -1, HEAD_DIMENSION))
        query_key, value = heads.permute(2, 0, 3, 1, 4).split([2, 1])
        pairs = torch.view_as_complex(apply_layer_norm(query_key).unflatten(-1, (-1, 2)))
        query, key = torch.view_as_real(pairs * rotation).flatten(-2)
        value = value[0]
        if cache is not None:
            entries = torch.stack([key, value])
            key, value = cache[self] = torch.cat([cache[self], entries], -2) if self in cache else entries
        attended = functional.scaled_dot_product_attention(query, key, value, key_mask, is_causal=is_causal)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(apply_layer_norm(x))


class SolverNetwork(nn.Module):
    """The input layer is a linear map of each token's neighbours, so that no attention layer is spent on them."""

    def __init__(self, vocabulary_size: int, width: int, layer_count: int, is_causal: bool) -> None:
        super().__init__()
        self.width, self.is_causal = width, is_causal
        self.embedding = nn.Embedding(vocabulary_size + 1, width)  # the last row is the mask token
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.window = nn.Linear((WINDOW_RADIUS * (1 if is_causal else 2) + 1) * width, width, bias=False)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(layer_count))
        self.head = nn.Linear(width, width)
        frequencies = functional.pad(torch.tensor(_ROTARY_FREQUENCIES), (0, HEAD_DIMENSION // 2))[: HEAD_DIMENSION // 2]
        self.frequencies = nn.Buffer(frequencies, persistent=False)

    def embed_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.embedding(tokens) * self.width**0.5

    def forward(
        self, x: torch.Tensor, is_token: torch.Tensor | None = None, cache: KeyValueCache | None = None
    ) -> torch.Tensor:
        """Return the hidden states of the embeddings `x` [batch, n, width]. `is_token` [batch, n] excludes padding.

        With a non-empty `cache`, `x` is the last token with the `WINDOW_RADIUS` before it, and one state is returned.
        """
        start = next(iter(cache.values())).shape[-2] if cache else 0
        x = x if is_token is None else x * is_token[..., None]
        padded = functional.pad(x, (0, 0, WINDOW_RADIUS, 0 if self.is_causal else WINDOW_RADIUS))
        windows = torch.cat([padded[:, i : i + x.shape[1]] for i in range(padded.shape[1] - x.shape[1] + 1)], -1)
        x = self.window(windows[:, -1:] if start else windows)
        angles = torch.arange(start, start + x.shape[1], device=x.device)[:, None] * self.frequencies
        rotation = torch.polar(torch.ones_like(angles), angles)
        key_mask = None if is_token is None else is_token[:, None, None]
        for layer in self.layers:
            x = layer(x, rotation, key_mask, self.is_causal and not start, cache)
        return apply_layer_norm(x)

    def compute_logits(self, states: torch.Tensor) -> torch.Tensor:
        """The output embeddings are the input's, so that copying one name generalizes to the others."""
        return functional.linear(self.head(states), self.embedding.weight[:-1]).float()

    def get_muon_parameters(self) -> list[nn.Parameter]:
        return [
            weight
            for module in (self.window, self.head, self.layers)
            for weight in module.parameters()
            if weight.ndim == 2
        ]

"""Token sequences as padded tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tercet.inference.examples import Example, Tokens


@dataclass(frozen=True)
class PackedBatch:
    """Right-padded rows. Padding is never scored, so its token ID does not matter."""

    inputs: torch.Tensor  # [batch, length]
    is_scored: torch.Tensor  # [batch, length]: whether the next token is scored
    targets: torch.Tensor  # [scored tokens], in row-major order


def pack_examples(examples: Sequence[Example], device: torch.device) -> PackedBatch:
    length = max(map(len, examples))
    tokens = torch.tensor([example.tokens + [0] * (length - len(example)) for example in examples], device=device)
    is_scored = torch.tensor(
        [example.is_scored[1:] + [False] * (length - len(example)) for example in examples], device=device
    )
    return PackedBatch(tokens[:, :-1], is_scored, tokens[:, 1:][is_scored])


@dataclass(frozen=True)
class BranchBatch:
    """Rows that each hold one prompt and then all its continuations, which do not attend to one another."""

    inputs: torch.Tensor  # [batch, length]
    positions: torch.Tensor  # [batch, length]
    attention_mask: torch.Tensor  # [batch, 1, length, length]: added to the attention scores
    source_indices: torch.Tensor  # [continuation tokens]: the index in the flattened batch that predicts each
    targets: torch.Tensor  # [continuation tokens]


def pack_branches(prompts: Sequence[Tokens], branches: Sequence[Sequence[Tokens]], device: torch.device) -> BranchBatch:
    """Pack each of `prompts` with its continuations in `branches`."""
    # An entry is (token, position, branch ID). The prompt has branch ID 0, and padding has -1.
    rows = [[(token, position, 0) for position, token in enumerate(prompt)] for prompt in prompts]
    sources = []
    for row_index, (row, prompt, continuations) in enumerate(zip(rows, prompts, branches, strict=True)):
        for branch_id, tokens in enumerate(continuations, 1):
            sources += [(row_index, i) for i in (len(prompt) - 1, *range(len(row), len(row) + len(tokens) - 1))]
            row += [(token, position, branch_id) for position, token in enumerate(tokens[:-1], len(prompt))]
    length = max(map(len, rows))
    inputs, positions, branch_ids = torch.tensor(
        [row + [(0, 0, -1)] * (length - len(row)) for row in rows], device=device
    ).unbind(2)
    is_visible = ((branch_ids[:, :, None] == branch_ids[:, None]) | (branch_ids[:, None] == 0)).tril()
    return BranchBatch(
        inputs,
        positions,
        torch.where(is_visible, 0.0, -1e9)[:, None],
        torch.tensor([row_index * length + column for row_index, column in sources], device=device),
        torch.tensor([token for group in branches for tokens in group for token in tokens], device=device),
    )

"""Saving the two directions of a chat model, with the tensors that they share stored once."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from tercet.chat.layout import ChatLayout
from tercet.inference.weights import BASE_FILE, CHANGES_FILE, UPDATE_SUFFIXES, WEIGHTS_FILE, StoredTensor
from tercet.lm.model import LanguageModel
from tercet.storage.tensors import narrow_dtype, write_tensors


@dataclass(frozen=True)
class Direction:
    layout: ChatLayout  # saved as the chat template
    tensors: Mapping[str, StoredTensor]


def get_unique_tensors(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the state of `network` on the CPU, with a tied tensor under its first name only."""
    first_items: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in network.state_dict(keep_vars=True).items():
        first_items.setdefault(id(tensor), (name, tensor))
    return {name: tensor.detach().cpu() for name, tensor in first_items.values()}


def collect_tensors(network: torch.nn.Module) -> dict[str, StoredTensor]:
    """Return the tensors of a network that has no adapter. They may share memory with it."""
    return {name: StoredTensor(tensor.numpy()) for name, tensor in get_unique_tensors(network).items()}


def save_directions(directory: Path, model: LanguageModel, directions: Mapping[str, Direction]) -> None:
    """Write the files that `inference.weights` reads. `model` provides the config and the tokenizer."""
    first, *others = (direction.tensors for direction in directions.values())
    base = {
        name: narrow_dtype(tensor.values)
        for name, tensor in first.items()
        if all(name in other and _is_equal(tensor.values, other[name].values) for other in others)
    }
    has_updates = any(tensor.update for tensors in (first, *others) for tensor in tensors.values())
    is_shared = bool(base) or has_updates  # otherwise each direction is a plain transformers directory
    for name, direction in directions.items():
        _save_metadata(directory / name, model, direction.layout)
        changes = _list_changes(direction.tensors, base)
        write_tensors(directory / name / (CHANGES_FILE if is_shared else WEIGHTS_FILE), changes)
    if is_shared:
        write_tensors(directory / BASE_FILE, base)


def _is_equal(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype != second.dtype:
        first, second = narrow_dtype(first), narrow_dtype(second)
    return first.dtype == second.dtype and np.array_equal(first, second)


def _list_changes(tensors: Mapping[str, StoredTensor], base: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    changes = {name: narrow_dtype(tensor.values) for name, tensor in tensors.items() if name not in base}
    for name, tensor in tensors.items():
        if tensor.update:
            changes |= {name + suffix: factor for suffix, factor in zip(UPDATE_SUFFIXES, tensor.update, strict=True)}
    return changes


def _save_metadata(directory: Path, model: LanguageModel, layout: ChatLayout) -> None:
    """Write what transformers' `save_pretrained` writes besides the tensors. `generate` will stop at a turn's end."""
    network, tokenizer = model.network, model.tokenizer
    network.config.architectures, network.config.dtype = [type(network).__name__], "float32"
    network.generation_config.eos_token_id = layout.end_token
    tokenizer.chat_template = layout.template.render_jinja()
    for part in (network.config, network.generation_config, tokenizer):
        part.save_pretrained(directory)

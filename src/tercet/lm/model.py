"""A causal language model with its tokenizer."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tercet.errors import ModelError
from tercet.inference.examples import Tokens
from tercet.inference.model import require_eos_token
from tercet.inference.weights import has_shared_base
from tercet.lm.direction import load_direction_network
from tercet.lm.pretrained import load_pretrained
from tercet.lm.tokenizer import TransformersTokenizer
from tercet.storage import PathLike

_DEFAULT_CONTEXT_LENGTH = 1024


class LanguageModel:
    """Implements `tercet.inference.model.TextModel`."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network, self.tokenizer, self.name = network.eval(), tokenizer, network.name_or_path
        self._text_tokenizer = TransformersTokenizer(tokenizer)
        self.eos_token = require_eos_token(self._text_tokenizer, self.name)
        self.special_tokens = self._text_tokenizer.get_special_tokens()
        self.context_length: int = getattr(network.config, "max_position_embeddings", None) or _DEFAULT_CONTEXT_LENGTH
        self._logit_scale = (
            (getattr(network.config, "logit_scale", None) or 1)
            / getattr(network.config, "logits_scaling", 1)
            * getattr(network.config, "lm_head_multiplier", 1)
        )
        self._logit_cap = getattr(network.config, "final_logit_softcapping", None)

    @classmethod
    def load_pretrained(cls, name: PathLike, device: torch.device, flag: str = "--base", tokenizer: Any = None) -> Self:
        """Load the model `name` in float32. Pass `tokenizer` if the model's tokenizer is already loaded."""
        config = load_pretrained(AutoConfig, name, flag)
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # the same function, as one kernel instead of eight
        if has_shared_base(name):
            network = load_direction_network(name, config, flag)
        else:
            network = load_pretrained(AutoModelForCausalLM, name, flag, config=config, dtype=torch.float32)
        return cls(network.to(device), tokenizer or load_pretrained(AutoTokenizer, name, flag))

    def save_pretrained(self, directory: Path, end_token: int | None = None) -> None:
        """Save in transformers' format. `generate` will stop at `end_token`, by default `eos_token`."""
        self.network.generation_config.eos_token_id = self.eos_token if end_token is None else end_token
        self.network.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)

    @property
    def start_token(self) -> int:
        """A document's first token. `load_checked_model` stores a base's beginning-of-sequence token in its config."""
        return getattr(self.network.config, "start_token_id", self.eos_token)

    @property
    def vocabulary_size(self) -> int:
        return len(self.output_weight)

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def output_weight(self) -> torch.Tensor:  # [vocabulary, hidden]
        return self.network.get_output_embeddings().weight

    @functools.cached_property
    def blocks(self) -> torch.nn.ModuleList:
        for module in self.network.base_model.modules():
            if isinstance(module, torch.nn.ModuleList) and len(module) == self.network.config.num_hidden_layers:
                return module
        raise ModelError(f"{self.network.name_or_path} has no single list of layers. Choose another --decoder.")

    @contextmanager
    def add_residual_offsets(self, residual_offsets: Sequence[torch.Tensor] | torch.Tensor | None) -> Iterator[None]:
        """Add `residual_offsets` [layers, batch, length, hidden] to each layer's input, in the calling thread only."""
        with ExitStack() as hooks:
            for block, offset in () if residual_offsets is None else zip(self.blocks, residual_offsets, strict=True):
                hooks.enter_context(
                    block.register_forward_pre_hook(functools.partial(_add_to_input, threading.get_ident(), offset))
                )
            yield

    def encode_texts(self, texts: Sequence[str]) -> list[Tokens]:
        return self._text_tokenizer.encode_texts(texts)

    def decode_tokens(self, tokens: Tokens) -> str:
        return self._text_tokenizer.decode_text(tokens)

    def compute_hidden_states(self, input_ids: torch.Tensor, **forward_arguments: torch.Tensor) -> torch.Tensor:
        """Return the last hidden states [batch, length, hidden]. Right-padded `input_ids` need no attention mask."""
        return self.network.base_model(input_ids=input_ids, use_cache=False, **forward_arguments).last_hidden_state

    def compute_logits(self, hidden_states: torch.Tensor) -> torch.Tensor:  # [..., hidden] to [..., vocabulary]
        return self.postprocess_logits(self.network.get_output_embeddings()(hidden_states).float())

    def postprocess_logits(self, logits: torch.Tensor) -> torch.Tensor:
        """Apply what follows the output layer: scaling in Cohere, Granite and Falcon-H1, and soft-capping in Gemma."""
        if self._logit_scale != 1:
            logits = logits * self._logit_scale
        return self._logit_cap * torch.tanh(logits / self._logit_cap) if self._logit_cap else logits


def _add_to_input(
    thread_id: int, offset: torch.Tensor, block: torch.nn.Module, arguments: tuple[Any, ...]
) -> tuple[Any, ...]:
    return (arguments[0] + offset, *arguments[1:]) if threading.get_ident() == thread_id else arguments

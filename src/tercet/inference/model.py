"""A loaded causal language model, whichever engine runs it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tercet.errors import ModelError
from tercet.inference.examples import Tokens
from tercet.inference.protocols import Engine
from tercet.inference.tokenizer import Tokenizer


class TextModel(Protocol):
    """What `CausalModel` and the torch `LanguageModel` have in common."""

    name: str  # its directory or hub name
    context_length: int
    eos_token: int
    special_tokens: Tokens

    @property
    def start_token(self) -> int:
        """A document's first token."""

    @property
    def vocabulary_size(self) -> int:
        """The number of logits."""

    def encode_texts(self, texts: Sequence[str]) -> list[Tokens]: ...

    def decode_tokens(self, tokens: Tokens) -> str: ...


@dataclass(eq=False)
class CausalModel:
    """Implements `TextModel`. `tercet.engines.load_causal_model` and `wrap_model` create it."""

    name: str
    tokenizer: Tokenizer
    context_length: int
    vocabulary_size: int
    hidden_size: int
    layer_count: int
    start_token: int
    create_engine: Callable[[], Engine]
    device: str = "cpu"
    torch_model: Any = None  # the `LanguageModel`, unless the model was loaded without torch
    eos_token: int = field(init=False)
    special_tokens: Tokens = field(init=False)

    def __post_init__(self) -> None:
        self.eos_token = require_eos_token(self.tokenizer, self.name)
        self.special_tokens = self.tokenizer.get_special_tokens()

    @functools.cached_property
    def engine(self) -> Engine:
        return self.create_engine()

    def encode_texts(self, texts: Sequence[str]) -> list[Tokens]:
        return self.tokenizer.encode_texts(texts)

    def decode_tokens(self, tokens: Tokens) -> str:
        return self.tokenizer.decode_text(tokens)


def require_eos_token(tokenizer: Tokenizer, model_name: str) -> int:
    if tokenizer.eos_token_id is None:
        raise ModelError(f"{model_name} has no end-of-text token to end a turn. Choose another model.")
    return tokenizer.eos_token_id

"""The tokenizer interface of inference code, and the measurement of the text that a tokenizer loses."""

import abc
import difflib
import unicodedata
from collections.abc import Sequence

from tokenizers import AddedToken

from tercet.corpus.sampling import iter_spaced_indices
from tercet.errors import ModelError
from tercet.inference.examples import Tokens

LANGUAGE_SAMPLES = ("How was your weekend?", "주말 잘 보냈어요?")

_CHUNK_TEXTS = 2048  # per call of the backend, which allocates about 100 bytes per token
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 100, 200
_MIN_PRESERVED_FRACTION = 0.9


class Tokenizer(abc.ABC):
    """Never truncates or pads. Except in `encode_markup`, the string of a special token is tokenized as plain text."""

    eos_token: str | None
    bos_token: str | None
    eos_token_id: int | None
    bos_token_id: int | None
    pad_token_id: int | None
    chat_template: str | None  # in Jinja
    max_length: int
    added_tokens: dict[int, AddedToken]

    @abc.abstractmethod
    def encode_chunk(self, texts: list[str], add_special_tokens: bool, is_markup: bool) -> list[Tokens]:
        """Tokenize `texts` in one call of the backend."""

    @abc.abstractmethod
    def encode_with_offsets(self, text: str) -> tuple[Tokens, list[tuple[int, int]]]:
        """Return the tokens of `text`, and each token's start and end in characters."""

    @abc.abstractmethod
    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = False) -> str: ...

    @abc.abstractmethod
    def get_vocab(self) -> dict[str, int]: ...

    @abc.abstractmethod
    def get_definition(self) -> str | None:
        """Return the components in use in the format of tokenizer.json, or None if they are implemented in Python."""

    @abc.abstractmethod
    def render_chat(self, messages: Sequence[dict[str, str]]) -> str | None:
        """Return the prompt for a reply to `messages` without reasoning, or None if `chat_template` fails on them."""

    def copy_with_template(self, chat_template: str) -> "Tokenizer | None":
        """Return a tokenizer with the same backend and `chat_template`, or None if the backend holds the template."""
        return self if chat_template == self.chat_template else None

    def encode_texts(self, texts: Sequence[str], add_special_tokens: bool = False) -> list[Tokens]:
        """`add_special_tokens` adds those that the model expects around a text, such as BERT's [CLS] and [SEP]."""
        chunks = (list(texts[start : start + _CHUNK_TEXTS]) for start in range(0, len(texts), _CHUNK_TEXTS))
        return [tokens for chunk in chunks for tokens in self.encode_chunk(chunk, add_special_tokens, False)]

    def encode_markup(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize template text, in which the string of a special token is that token."""
        return self.encode_chunk(list(texts), False, True)

    def decode_text(self, tokens: Sequence[int]) -> str:
        """Return the text of `tokens`, without special tokens and invalid UTF-8 bytes."""
        return self.decode(tokens, skip_special_tokens=True).replace("\ufffd", "")

    def get_bos_tokens(self) -> Tokens:
        """Return the beginning-of-sequence token if it is added to every text, and otherwise an empty list."""
        tokens = self.encode_texts(["a"], add_special_tokens=True)[0][:1]
        return tokens if tokens == [self.bos_token_id] != self.encode_texts(["a"])[0][:1] else []

    def get_special_tokens(self) -> Tokens:
        return [index for index, token in self.added_tokens.items() if token.special]


def check_tokenizer(
    tokenizer: Tokenizer, model_name: str, texts: Sequence[str], min_fraction: float = _MIN_PRESERVED_FRACTION
) -> None:
    """Raise `ModelError` if `tokenizer` preserves less than `min_fraction` of the letters of `texts`."""
    if (fraction := measure_preserved_fraction(tokenizer, texts)) < min_fraction:
        raise ModelError(
            f"The tokenizer of {model_name} loses {1 - fraction:.0%} of the text's letters. "
            "Choose a model for the text's language."
        )


def measure_preserved_fraction(tokenizer: Tokenizer, texts: Sequence[str]) -> float:
    """Return the fraction of letters, in a sample of `texts`, that encoding and then decoding preserves."""
    sample = [texts[index][:_SAMPLE_CHARACTERS] for index in iter_spaced_indices(len(texts), _SAMPLE_TEXTS)]
    preserved_count = total_count = 0
    for text, tokens in zip(sample, tokenizer.encode_texts(sample), strict=True):
        expected, actual = map(_extract_letters, (text, tokenizer.decode(tokens, skip_special_tokens=True)))
        blocks = difflib.SequenceMatcher(None, expected, actual, autojunk=False).get_matching_blocks()
        preserved_count += sum(block.size for block in blocks)
        total_count += len(expected)
    return preserved_count / total_count if total_count else 1.0


def _extract_letters(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", text).casefold()))

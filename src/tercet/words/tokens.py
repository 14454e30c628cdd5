"""Tokenisation. Training and queries use the same functions."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from tercet.text.korean import load_kiwi

_SPACES = re.compile(r"[^\S\n ]|[\u200b\ufeff\x00-\x08\x0e-\x1b]")
_NORMALIZED_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789 \n"
_PREDICATE_TAGS = ("VV", "VA", "VX", "VCP", "VCN", "XSV", "XSA")


@functools.cache
def _compile_separator_pattern() -> Any:
    import regex

    # Tokens keep letters and digits, with ' - _ inside a word and . , inside a number. Each emoji is a token.
    word_internal = r"(?<=[\p{L}\p{M}\p{N}])['_\-\u200c\u200d](?=[\p{L}\p{N}])|(?<=\d)[.,](?=\d)"
    emoji = r"(?=\p{Emoji_Presentation}|\p{Emoji}[\ufe0f\p{Emoji_Modifier}])\X"  # with its modifiers and joined parts
    return regex.compile(rf"({emoji})|(?!{word_internal})[^\p{{L}}\p{{M}}\p{{N}} \n]|[\ufe0e\ufe0f]")


def separate_tokens(text: str, style: str) -> str:
    """Return the tokens of `text`, separated by ASCII spaces. Line ends are preserved."""
    if text.isascii() and not text.encode().translate(None, _NORMALIZED_BYTES):
        return text
    if style == "spaces":
        return _SPACES.sub(" ", text)
    # `str.lower` turns İ into i and a combining dot. Emoji are written with or without their variation selector.
    folded = unicodedata.normalize("NFC", text.lower().replace("i\u0307", "i").replace("’", "'").replace("\u00ad", ""))
    return _compile_separator_pattern().sub(r" \1 ", folded).replace("\ufe0f", "")


def iter_morpheme_lines(lines: Iterable[str]) -> Iterable[str]:
    """Yield each line's morphemes. Verbs and adjectives take their dictionary form, so that 먹다 is not the noun 먹."""
    for tokens in load_kiwi().tokenize(unicodedata.normalize("NFC", line) for line in lines):
        yield " ".join(token.form + "다" * token.tag.startswith(_PREDICATE_TAGS) for token in tokens)


def tokenize_text(text: str, style: str) -> list[str]:
    if style == "morphemes":
        [text] = iter_morpheme_lines([text])
    return separate_tokens(text, style).split()

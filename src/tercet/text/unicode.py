"""Detection of a text's writing system and language, and replacement of invalid code points."""

import re
from collections.abc import Sequence

_LETTER = re.compile(r"[^\W\d_]")
_LATIN = re.compile(r"[A-Za-zÀ-ɏ]")
_HANGUL = re.compile(r"[가-힣ㄱ-ㅣ]")
_SAMPLE_SIZE = 2000  # texts
# Frequent in English, and rare in other languages of Latin script.
_ENGLISH_WORD = re.compile(r"\b(?:the|you|and|it|that|what|this|with|are|not|just|have|your|how|yes|yeah|they)\b", re.I)
_MIN_ENGLISH_FRACTION = 0.04  # of the words; English chat has over 0.12


def is_latin(texts: Sequence[str]) -> bool:
    """Return whether at least 90% of the letters are Latin, in an evenly spaced sample of `texts`."""
    sample = _join_sample(texts)
    return len(_LATIN.findall(sample)) >= 0.9 * len(_LETTER.findall(sample))


def is_english(texts: Sequence[str]) -> bool:
    sample = _join_sample(texts)
    return is_latin(texts) and len(_ENGLISH_WORD.findall(sample)) >= _MIN_ENGLISH_FRACTION * len(sample.split())


def _join_sample(texts: Sequence[str]) -> str:
    return " ".join(texts[:: max(1, len(texts) // _SAMPLE_SIZE)])


def is_korean(text: str) -> bool:
    """Return whether over 20% of the letters are Hangul. One syllable corresponds to two or three Latin letters."""
    return bool(_HANGUL.search(text)) and 5 * len(_HANGUL.findall(text)) > len(_LETTER.findall(text))


def replace_surrogates(texts: Sequence[str]) -> list[str]:
    """Replace each lone surrogate, which tokenizers reject, with a question mark."""
    return [text.encode(errors="replace").decode() for text in texts]

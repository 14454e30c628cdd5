"""Character n-grams (Bojanowski et al., 2017). Hangul is decomposed into jamo, so that 간다 and 갔다 share 가."""

import re
import unicodedata

_SYLLABLES = re.compile("[가-힣]+")
_MAX_LETTERS = 100  # of a word; the rest have no n-grams


def extract_ngrams(word: str, min_n: int, max_n: int) -> list[str]:
    letters = word if word.isascii() else _SYLLABLES.sub(lambda match: unicodedata.normalize("NFD", match[0]), word)
    bracketed = f"<{letters[:_MAX_LETTERS]}>"
    return [bracketed[i : i + n] for n in range(min_n, max_n + 1) for i in range(len(bracketed) - n + 1)]

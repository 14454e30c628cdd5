"""Digits that are spelled in English or Korean: "oh seven double one", "공일공 일이삼사"."""

import re
from collections.abc import Iterator

_ONES = "zero one two three four five six seven eight nine"
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_REPEAT_COUNTS = {"double": 2, "triple": 3, "treble": 3}
_DIGITS_BY_WORD = {
    **{word: str(value) for value, word in enumerate(f"{_ONES} {_TEENS}".split())},
    **{word: str(10 * value) for value, word in enumerate(_TENS.split(), 2)},
    **{syllable: str(value) for value, syllable in enumerate("영일이삼사오육칠팔구")},
    **{
        word: str(value)
        for value, word in enumerate(("하나", "둘", "셋", "넷", "다섯", "여섯", "일곱", "여덟", "아홉"), 1)
    },
    **{"oh": "0", "o": "0", "nought": "0", "hundred": "00", "공": "0", "빵": "0", "륙": "6"},
}
ENGLISH_DIGIT_WORDS = " ".join([*filter(str.isascii, _DIGITS_BY_WORD), *_REPEAT_COUNTS])
ENGLISH_NUMBER = f"(?:(?:{_TENS})(?:[ -](?:{_ONES}))?|{_TEENS}|{_ONES})".replace(" ", "|").replace("[|-]", "[ -]")
KOREAN_DIGIT = "(?:[공영빵일이삼사오육륙칠팔구둘셋넷]|하나|다섯|여섯|일곱|여덟|아홉)"
_ENGLISH_DIGIT = rf"(?:(?:{ENGLISH_DIGIT_WORDS.replace(' ', '|')})(?![a-z'])|\d{{1,8}}(?!\d))"
_ENGLISH_RUN = rf"(?<![a-z0-9]){_ENGLISH_DIGIT}(?:(?:[ ,.-]{{1,3}}(?:dash |hyphen )?)?{_ENGLISH_DIGIT}){{1,30}}"
# A group of one syllable must end its word: in "삼사 이거", the last word is not a number.
_KOREAN_GROUP = rf"(?:(?:{KOREAN_DIGIT}|\d){{2,20}}+|(?:{KOREAN_DIGIT}|\d)(?=[ ,.\n-]|$|(?:이?야|이?요|임|입니다)\b))"
_KOREAN_RUN = rf"{_KOREAN_GROUP}(?:(?:[ ,.-]{{1,3}}(?:다시 )?|(?:에|다시|의) ?){_KOREAN_GROUP}){{0,20}}"
_MIN_DIGIT_COUNT = 3


def iter_spelled_numbers(text: str, has_hangul: bool) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and digits of each number in the lower-case `text` that is at least partly spelled."""
    for match in re.finditer(f"{_ENGLISH_RUN}|{_KOREAN_RUN}" if has_hangul else _ENGLISH_RUN, text):
        words = re.findall(rf"[a-z]+|\d|{KOREAN_DIGIT}", match[0].replace("다시", " "))
        digits = _convert_words(words)
        spelled_count = sum(not word.isdecimal() for word in words)
        is_counting = len(digits) > 6 and (digits in "012345678910" or digits in "109876543210")
        is_amount = words[-1] == "hundred" or (len(words) == 2 and "hundred" in words)
        is_time = (
            len(words) <= 3
            and re.search(r"\b(?:at|from|by|until|till|around) $", text[max(0, match.start() - 8) : match.start()])
            and words[1:]
            and words[1] in f"fifteen {_TENS}".split()
        )
        if not is_time and spelled_count >= 2 and len(digits) >= _MIN_DIGIT_COUNT and not is_counting and not is_amount:
            yield match.start(), match.end(), digits


def _convert_words(words: list[str]) -> str:
    digits = ""
    for previous_word, word in zip(["", *words], words, strict=False):
        value = word if word.isdecimal() else _DIGITS_BY_WORD.get(word, "")
        if previous_word in _TENS.split() and word in _ONES.split()[1:]:
            digits = digits[:-1]
        digits += value * _REPEAT_COUNTS.get(previous_word, 1)
    return digits

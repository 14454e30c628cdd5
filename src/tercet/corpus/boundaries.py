"""Sentence boundaries by rule, for languages other than Korean: sentencex, with corrections for its common errors."""

import re
import unicodedata

import regex
import sentencex

from tercet.text.language import detect_language

_ENGLISH_WORD = re.compile(r"\b(?:the|and|you|that|with)\b")  # skips `detect_language` for most English text
_UNSPACED_END = re.compile(r"(?<=[a-z]{2})[?!]+(?=[A-Z][a-z ’'])")  # as in "late?I think"
# sentencex never splits between paired delimiters, and would pair those of emoticons and measurements.
_EMOTICON = re.compile(
    r"(?<!\w\w)[:;=]['-]?[()\[\]]+(?!\w)|(?<=\w)[:;]-?[()](?!\w)|(?<!\S)(?:\(+-?[:;]|</?3)(?![^\s.!?,])"
)
_DOUBLE_QUOTE = re.compile(r'(\d)?"')
_FOOT_MARK = re.compile(r"(?<=\d)'(?=\s?\d)")
# Abbreviations that precede a capitalised word, almost never end a sentence, and are missing from sentencex's lists.
_ABBREVIATION_END = re.compile(
    r"(?<![\w.])(?:inkl|exkl|zzgl|abzgl|bzw|evtl|ggf|bzgl|gem|lt|sog|vgl|ehem|insb|bspw|einschl|z\. ?B|d\. ?h|u\. ?a"
    r"|v\. ?a|Hr|Fr|Sra|Srta|Dra|Lic|Avda|aprox|p\. ?ej|p\. ?ex|Mme|Mlle|Sig|Dott|Avv|dhr|mevr|bijv|incl|excl|o\.a"
    r"|t\. ?ex|f\. ?eks|bl\. ?a|np|ul|tzw|tzn|ул|им|напр|проф|т\. ?е|т\. ?к)\.\s+\Z"
)
_SPEECH_END = re.compile(r"""[?!…](?:["”»“’']\s*|\s+(?=[—–]))\Z""")
_SPEECH_VERBS = (
    "said|asked|shouted|yelled|cried|called|screamed|whispered|replied|answered|exclaimed|demanded|muttered|murmured"
    "|wondered|thought|added|repeated|snapped|gasped|begged|warned|insisted|laughed|sighed|says?|asks?"
)
# `She asked` is capitalised only where it starts a sentence, unlike `I asked` and `Tom asked`.
_SPEECH_TAG = regex.compile(
    r"[—–]\s*\p{Ll}|,? ?\p{Ll}|(?!(?:He|She|They|We|It|You|The|Then|Nobody)\b)(?:\p{Lu}[\p{Ll}.]* ){1,3}(?:\w+ly )?"
    rf"(?:{_SPEECH_VERBS})(?: (?:him|her|me|them|us|back|again|\w+ly))*(?:[.;]|, (?![\"“‘'])| (?:as|with|from|in|at) )"
)
_CONTEXT_CHARS = 16
_MIN_WRAP_COLUMNS, _MAX_WRAP_COLUMNS, _WRAP_TOLERANCE = 50, 132, 4


def find_rule_starts(text: str) -> list[int]:
    """Return the offsets at which the sentences of the line `text` start."""
    language = "en" if _ENGLISH_WORD.search(text, 0, 200) else detect_language(text)
    neutral_text = _neutralize_delimiters(text)
    starts, position = list[int](), 0
    for sentence in map(str.strip, sentencex.segment(language, neutral_text)):
        if sentence and (start := neutral_text.find(sentence, position)) >= 0:
            position = start + len(sentence)
            if not starts or _is_boundary(text, start):
                starts.append(start)
    return starts + [match.end() for match in (_UNSPACED_END.finditer(text) if "?" in text or "!" in text else ())]


def is_hard_wrapped(paragraph: str) -> bool:
    """Return whether every line of `paragraph` ends only because the next word would exceed a common width."""
    lines = paragraph.strip().split("\n")
    if len(lines) < 3 or max(map(len, lines)) > _MAX_WRAP_COLUMNS:
        return False
    columns = [_count_columns(line.rstrip()) for line in lines]
    next_word_columns = (_count_columns(line.lstrip().partition(" ")[0]) for line in lines[1:])
    return max(columns) >= _MIN_WRAP_COLUMNS and all(
        used + needed + _WRAP_TOLERANCE >= max(columns)
        for used, needed in zip(columns, next_word_columns, strict=False)
    )


def _count_columns(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) == "W") for c in text)


def _neutralize_delimiters(text: str) -> str:
    """Replace the brackets of emoticons, and inch and foot marks. The length is unchanged."""
    is_in_quotation = False

    def replace_inch_mark(match: re.Match[str]) -> str:
        nonlocal is_in_quotation
        if match[1] and not is_in_quotation and not text[match.end() : match.end() + 2].isalpha():
            return match[1] + "x"
        is_in_quotation = not is_in_quotation
        return match[0]

    if '"' in text:
        text = _DOUBLE_QUOTE.sub(replace_inch_mark, text)
    if any(delimiter in text for delimiter in "()[]<"):
        text = _EMOTICON.sub(lambda match: "X" * len(match[0]), text)
    return _FOOT_MARK.sub("x", text) if "'" in text else text


def _is_boundary(text: str, start: int) -> bool:
    """Reject a boundary after an abbreviation, or between a quotation and its speech tag."""
    context_start = max(0, start - _CONTEXT_CHARS)
    if _ABBREVIATION_END.search(text, context_start, start):
        return False
    has_speech_end = _SPEECH_END.search(text[context_start:start]) or (
        text[start] in "—–," and text[context_start:start].rstrip().endswith(tuple("?!…"))
    )
    return not (has_speech_end and _SPEECH_TAG.match(text, start))

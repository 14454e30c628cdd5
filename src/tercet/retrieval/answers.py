"""Questions that a stored statement can answer, and the parts of that statement to quote."""

import re
from dataclasses import dataclass
from typing import Self

from tercet.retrieval.exchanges import Source
from tercet.retrieval.passages import extract_terms

_SENTENCE = re.compile(r"[^.!?\n]*\w[^.!?\n]*[.!?]*")
# The answer to a question of another kind, such as "why", is not a short span.
_ENGLISH_QUESTION = re.compile(
    r"(?i)\W*(?:(?:so|and|but|oh|ok|okay|hey|btw|also|wait|remind me)\W+)*"
    r"(?:wh(?:at|ich|o|ere|en)(?:['’]?s)?|how (?:many|much|long|old|did))\b"
)
_KOREAN_QUESTION = re.compile(r"(?:뭐|뭘|무슨|무엇|어디|어느|어떤|언제|누구|누가|몇|얼마).*\?")
# What was said earlier does not answer a question about the present, or about something in this conversation.
_DEICTIC = re.compile(
    r"(?i)\b(?:today|tonight|now|tomorrow|yesterday|weekend|(?:this|last|next) (?:week|night|morning|evening)"
    r"|up to|doing|(?:what|how) about|you (?:mean|think)|happened)\b|오늘|지금|내일|어제|방금|아까|이따|[을할갈볼날]까"
)
_PREFERENCE = re.compile(r"(?i)\b(?:like|love|enjoy)\w*\b.*\b(?:most|best)\b|\b(?:most|best) (?:like|love)|\bprefer")
_PREFERENCE_TERMS = {"like", "love", "loved", "enjoy", "most", "best", "prefer"}  # which "favorite" replaces
_GENERIC_TERMS = {"kind", "type", "sort", "get", "called", "thing", "뭐야", "뭐예요", "어디야", "누구야", "언제야"}
_FIRST_PERSON_FORMS = {"are you": "am I", "your": "my", "ur": "my", "you": "I", "u": "I"}
_SECOND_PERSON = re.compile(rf"(?i)\b(?:{'|'.join(_FIRST_PERSON_FORMS)})\b")

_SENTENCE_BOUNDARY = re.compile(r"[.!?]+(?:\s+|$)|\s*\n\s*")
_CLAUSE_BOUNDARY = re.compile(
    rf"(?i){_SENTENCE_BOUNDARY.pattern}|[,;]\s+|\s+(?:and|but|so|because|when|then|which|that|until|where)\s+"
)
_SUBJECT = re.compile(r"(?i)\b(?:i|im|my|we|he|she|they)\b")
_NEXT_WORD = re.compile(r" (\w+)\b(?!['’])")


@dataclass(frozen=True)
class Question:
    first_person_text: str  # as the person would ask it of themselves, since their statements are in the first person
    terms: list[str]

    @classmethod
    def parse_turn(cls, turn: str) -> Self | None:
        """Return the question for a fact with which `turn` ends, or None if it has none."""
        text = next(reversed(_SENTENCE.findall(turn)), "").strip()
        if not (_ENGLISH_QUESTION.match(text) or _KOREAN_QUESTION.search(text)) or _DEICTIC.search(text):
            return None
        terms = [term for term in extract_terms(text) if term not in _GENERIC_TERMS]
        if _PREFERENCE.search(text):
            terms = [*(term for term in terms if term not in {*_PREFERENCE_TERMS, "favorite"}), "favorite"]
        first_person_text = _SECOND_PERSON.sub(lambda match: _FIRST_PERSON_FORMS[match[0].lower()], text)
        return cls(first_person_text, terms) if terms else None


@dataclass(frozen=True)
class Answer:
    source: Source
    quotes: list[str]  # parts of `source.reply` that contain the answer, longest first


def list_quotes(text: str, start: int, end: int) -> list[str]:
    """Return the sentence, the clause and the phrases of `text` that contain `text[start:end]`, longest first."""
    sentence_start, sentence_end = _expand_span(text, start, end, _SENTENCE_BOUNDARY)
    clause_start, clause_end = _expand_span(text, start, end, _CLAUSE_BOUNDARY)
    phrase_end = end
    while (word := _NEXT_WORD.match(text, phrase_end)) and word.end() <= clause_end and extract_terms(word[1]):
        phrase_end = word.end()
    starts = [clause_start, *(subject.start() for subject in _SUBJECT.finditer(text, clause_start, start)), start]
    spans = [(sentence_start, sentence_end), *((s, e) for s in starts for e in (clause_end, phrase_end)), (start, end)]
    quotes = dict.fromkeys(text[span_start:span_end].strip() for span_start, span_end in spans)
    return sorted(filter(None, quotes), key=len, reverse=True)


def _expand_span(text: str, start: int, end: int, boundary: re.Pattern[str]) -> tuple[int, int]:
    """Return the span between the nearest matches of `boundary` before `start` and after `end`."""
    matches = list(boundary.finditer(text))
    return (
        max((match.end() for match in matches if match.end() <= start), default=0),
        min((match.start() for match in matches if match.start() >= end), default=len(text)),
    )

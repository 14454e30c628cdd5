"""The unit of search: a passage of a reply, with the question that it answers, and their terms."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from tercet.privacy.placeholders import PLACEHOLDERS
from tercet.retrieval.exchanges import Exchange

MAX_PASSAGE_CHARACTERS = 240
_MAX_QUESTION_CHARACTERS = 100
_MAX_TERM_CHARACTERS = 24
_MIN_PASSAGE_BYTES = 24  # a shorter message is joined to the next one; UTF-8 bytes are comparable between languages

# A line or, of a longer line, the longest prefix that ends a sentence, or else a word.
_SEGMENT = re.compile(
    r"\S(?:.{{0,{0}}}$|.{{0,{0}}}[.!?](?=\s)|.{{0,{0}}}(?=\s)|.{{0,{0}}})".format(MAX_PASSAGE_CHARACTERS - 2), re.M
)
_QUESTION = re.compile(r"[^.!?\n]*\w[^.!?\n]*\?")
_PLACEHOLDER = re.compile("|".join(map(re.escape, PLACEHOLDERS)))
# Chinese and Japanese have no spaces, so their terms are pairs of characters.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{1,2}|[^\W_\u3040-\u30ff\u4e00-\u9fff]+")
_KOREAN_PARTICLE = re.compile(
    r"(?<=[가-힣])(?:(?:에서|에게|한테|께서|으로|이랑|까지|부터|보다|처럼|마다|에)[는도]?|이야|이에요|예요|입니다"
    r"|[은는이가을를]|(?<=[가-힣]{2})[도의로랑만과와야])$"  # the last ones also end many nouns of two syllables
)
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a an the and or but so if as of to in on at by for from with about into up out off than then that this
        these those there here it its i im ive me my we us our you u your youre ur he him his she her they them their
        am is are was were be been being do does did have has had will would can could should s t m d ll re ve
        not no don dont didn just very too any some what whats which who whom when where why how
        나 난 내 너 넌 네 니 저 제 우리 그 이 거 건 걸 게 것 좀 뭐 뭘 뭔 무슨 무엇 어떤 어느 어디 언제 누구 왜 어떻게
        있어 했어 해 하 하고 뭐였어""",
    )
)
_FIRST_PERSON = re.compile(r"\b(?:i|im|ive|my|me|mine|we|our|[나내저제][는도가의]?|난|우리)\b", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Passage:
    question: str  # the prompt's last question, for the first passage of a reply; otherwise empty
    text: str

    @property
    def prior(self) -> float:
        """From -1 to 1: a statement in the first person is likely to hold a fact, and a question is not."""
        is_personal = bool(self.question or _FIRST_PERSON.search(self.text))
        return 0.5 * is_personal - self.text.endswith("?")


def iter_passages(exchange: Exchange) -> Iterator[Passage]:
    """Yield the messages of the reply, with short ones joined and long ones split. They never exceed the reply."""
    questions = _QUESTION.findall(exchange.prompt[-_MAX_QUESTION_CHARACTERS:]) if "?" in exchange.prompt else []
    question, segments = questions[-1].strip() if questions else "", []
    for segment in _SEGMENT.findall(exchange.reply):
        segments.append(segment.rstrip())
        if len((text := "\n".join(segments)).encode()) >= _MIN_PASSAGE_BYTES:
            yield Passage(question, text)
            question, segments = "", []
    if segments:
        yield Passage(question, "\n".join(segments))


def extract_terms(text: str) -> list[str]:
    """Return the distinct content words of `text`, in lower case and without Korean particles."""
    words = _WORD.findall(unicodedata.normalize("NFC", _PLACEHOLDER.sub(" ", text)).lower())
    if not text.isascii():
        words = [_KOREAN_PARTICLE.sub("", word) for word in words if word not in _STOP_WORDS]
    return list(dict.fromkeys(word[:_MAX_TERM_CHARACTERS] for word in words if word not in _STOP_WORDS))

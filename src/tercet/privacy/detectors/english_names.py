"""Full names in Latin script, recognized by lists of given names, surnames and ordinary words."""

import enum
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tercet.privacy.lexicon import FUNCTION_WORDS, get_word_rank, is_english_word, load_wordlist, read_wordlist
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter, hash_words
from tercet.text.word_hashing import find_members

_WORD = r"[A-Za-z0-9À-ɏ_]++(?:(?:[-@]|'(?![sdtm]\b|ll|ve|re))[A-Za-zÀ-ɏ]++)*+"
_PARTICLES = "van von der den de del della di da du la le bin al el mc mac st o"
_GAP = rf" (?:(?:{_PARTICLES.replace(' ', '|')}) ){{0,2}}| (?:[b-hj-tv-z]\.?|a\.) "
_INTRODUCTION = (
    r"(?:\bname(?:'?s| is|:| of| on \w+ \w+ is)|\b(?:named|under|payable to|mrs?\.?|ms\.?|dr\.?|prof\.?|attn:?))\W* $"
)
_PERSON_PREFIX = r"\b(?:ask|tell|told|met|meet|with|called|call|text|cc|this is|i'?m|know|invite|friend|boss) $"
_PERSON_SUFFIX = r" (?:said|says|told|called|texted|asked|from|here|is coming|wants)\b"
_CUE_WORDS = (  # one of each alternative of the three patterns above
    "name names name's named under payable mr mrs ms dr prof attn ask tell told met meet with called call text cc is "
    "im i'm know invite friend boss said says texted asked from here wants"
)
# A phrase with one of these words is a place, an organization, a product or a date.
_NON_NAMES = (
    "street road avenue square hotel university college school hospital airport station city county state company inc "
    "ltd corp bank center centre museum bridge river lake beach island bay valley mountain tower club store restaurant "
    "cafe theater theatre festival award prize show times news press group airlines express card monday tuesday "
    "wednesday thursday friday saturday sunday january february september october november december christmas english "
    "chinese american irish german spanish italian indian easter north south french japanese korean san santa "
    "saint los las new miss mister sir lady queen princess doctor "
    "captain general merry marry china america asia hong sri mr mrs ms dr prof hi hey hello dear"
)
_FREQUENT_SURNAMES = "white black green brown young king wood hall hill park cook bell price rice ward west stone long"
_KOREAN_SURNAMES = "kim lee park choi jung jeong kang cho yoon jang lim han shin seo kwon hwang ahn yoo jeon"
_KOREAN_SURNAME_SET = frozenset(_KOREAN_SURNAMES.split())
_KOREAN_SYLLABLE = (
    "(?:min|ji|jee|soo|su|seo|hyun|hyeon|young|yeong|jun|joon|woo|eun|jin|ho|hee|hye|yeon|yun|yoon|sung|seong|jae|dong"
    "|sang|seung|kyung|hoon|hun|won|bin|tae|ha|na|mi|yu|ye|da|do|so|ah|jung|jeong|chul|suk|seok|hyuk|joo|ju|rin?|chae)"
)
_KOREAN_GIVEN_NAME = f"{_KOREAN_SYLLABLE}[ -]?{_KOREAN_SYLLABLE}"
_KOREAN_SURNAME = f"(?:{_KOREAN_SURNAMES.replace(' ', '|')})"
_ROMANIZED_NAME = (
    f"(?<![a-z])(?:{_KOREAN_SURNAME},? {_KOREAN_GIVEN_NAME}|{_KOREAN_GIVEN_NAME} {_KOREAN_SURNAME})(?![a-z])"
)
_INITIALS = "b c d e f g h j k l m n p r s t"
_INITIAL_AND_SURNAME = r"(?<![\w'.])[B-HJ-T]\.? ([A-Z][a-z]+)"
_MAX_CHAT_TOKENS, _MAX_CHAT_CHARS = 25, 140
_SPACING_TABLE = bytes(byte if chr(byte).isalpha() else ord(" ") for byte in range(256))
_MIN_INFREQUENT_RANK, _MIN_RARE_RANK = 600, 2500


class _Word(NamedTuple):
    text: str
    start: int
    end: int


class _Fit(enum.IntEnum):
    """How well a word fits the role of given name, or of surname."""

    NONE = 0
    FREQUENT = 1  # a listed name that is mostly an ordinary word: will, long
    UNKNOWN = 2  # in no list
    AMBIGUOUS = 3  # a listed name that is also a word: mark, brown
    NAME = 4


@functools.cache
def _collect_excluded_words() -> frozenset[str]:
    """Return the frequent words, the particles and the initials, none of which starts or ends a name."""
    words = {*FUNCTION_WORDS, *_NON_NAMES.split(), *itertools.islice(load_wordlist("words-en"), _MIN_INFREQUENT_RANK)}
    return frozenset(
        words - {"will", "may", *_FREQUENT_SURNAMES.split()} | {*_INITIALS.split(), *_PARTICLES.split()} - {"le"}
    )


@functools.cache
def _join_excluded_words() -> str:
    return " ".join(_collect_excluded_words())


def select_texts(prefilter: Prefilter) -> np.ndarray:
    """Select the texts in which a word that can be a given name precedes one that can be a surname."""
    batch = prefilter.batch
    is_possible = ~prefilter.mark_words(_join_excluded_words())
    is_adjacent = is_possible[:-1] & is_possible[1:]
    is_particle = prefilter.mark_words(f"{_PARTICLES} {_INITIALS}") & ~is_possible
    is_adjacent[:-1] |= is_possible[:-2] & is_particle[1:-1] & (is_possible | is_particle)[2:]
    starts = np.flatnonzero(is_adjacent)
    ends = np.minimum(starts + 1 + is_particle[starts + 1], len(is_possible) - 1)
    first, second = batch.word_hashes[starts], batch.word_hashes[ends]
    is_given_name, is_surname = _is_listed(first, "given-names-en"), _is_listed(second, "surnames-en")
    is_first_word, is_second_word = _is_listed(first, "words-en"), _is_listed(second, "words-en")
    is_pair = (is_given_name | ~is_first_word) & (is_surname | ~is_second_word | is_particle[ends])
    # Two unlisted words are a name only after a cue, which is looked for in texts of chat length.
    is_unlisted = ~(is_given_name | is_surname | _is_listed(second, "given-names-en") | is_particle[starts + 1])
    has_person_cue = prefilter.has_words(_CUE_WORDS) | prefilter.has_words("name")[prefilter.parents]
    text_indices = batch.text_indices[starts]
    is_pair &= (
        (is_given_name & (is_surname | ~is_first_word))
        | (is_surname & ~is_second_word)
        | ((batch.token_counts <= _MAX_CHAT_TOKENS)[text_indices] & (~is_unlisted | has_person_cue[text_indices]))
    )
    has_cue = prefilter.has_words(_KOREAN_SURNAMES) | prefilter.has_korean("[A-Za-z] [A-Za-z]")
    has_initial = prefilter.has_pattern(_INITIAL_AND_SURNAME, prefilter.is_short & prefilter.has_words(_INITIALS))
    return batch.select_texts(starts[is_pair]) | has_cue | has_initial


def _is_listed(word_hashes: np.ndarray, wordlist_name: str) -> np.ndarray:
    return find_members(word_hashes, hash_words(read_wordlist(wordlist_name)))


@functools.lru_cache(maxsize=100_000)
def _classify_word(cased_word: str) -> tuple[_Fit, _Fit]:
    """Return how well the word fits as a given name, and as a surname."""
    word = cased_word.lower()
    rank, parts = get_word_rank(word), word.replace("'", "").split("-")
    is_given_name = all(part in load_wordlist("given-names-en") for part in parts)
    is_surname = any(part in load_wordlist("surnames-en") for part in parts)
    if (rank == 0 and word not in ("will", "may")) or len(word) < 2 or not "".join(parts).isalpha():
        return _Fit.NONE, _Fit.NONE
    if is_english_word(word):
        fit = _Fit.AMBIGUOUS if rank >= _MIN_RARE_RANK else _Fit.FREQUENT
        surname_fit = _Fit.AMBIGUOUS if word in _FREQUENT_SURNAMES.split() else fit
        return (fit if is_given_name else _Fit.NONE), (surname_fit if is_surname and rank else _Fit.NONE)
    if is_given_name or is_surname:
        if len(parts) > 1 and any(0 <= get_word_rank(part) < _MIN_INFREQUENT_RANK for part in parts):
            return _Fit.NONE, _Fit.NONE
        return (_Fit.NAME if is_given_name else _Fit.UNKNOWN), (_Fit.NAME if is_surname else _Fit.AMBIGUOUS)
    is_derived = re.search(
        r"(?:ed|ing|ly|tion|ment|ness|able|ful|less|ous|ive|ize|ist|ism)s?$|(.)\1\1|^[^aeiouy]+$", word
    )
    is_compound = all(is_english_word(part) or is_english_word(part.removesuffix("s")) for part in parts)
    is_ordinary = is_derived or is_compound or cased_word.isupper() or word in load_wordlist("proper-nouns-en")
    return (_Fit.NONE, _Fit.NONE) if is_ordinary else (_Fit.UNKNOWN, _Fit.UNKNOWN)


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    for start, end in _iter_excerpts(text):
        yield from _iter_word_pair_spans(text, start, end)
    if len(text.lower) <= _MAX_CHAT_CHARS:
        for match in re.finditer(_INITIAL_AND_SURNAME, text.cased):
            if _classify_word(match[1])[1] == _Fit.NAME:
                yield match.span()


def _iter_excerpts(text: NormalizedText) -> Iterator[Span]:
    """Yield a text of chat length as a whole. Of a longer one, yield the words around each name that it contains."""
    if len(text.lower) <= _MAX_CHAT_CHARS:
        yield 0, len(text.lower)
        return
    spaced_text = f" {text.lower.encode('latin-1', 'replace').translate(_SPACING_TABLE).decode('latin-1')} "
    given_names, surnames = load_wordlist("given-names-en"), load_wordlist("surnames-en")
    for word in set(spaced_text.split()) - _collect_excluded_words():
        if word in given_names or (word in surnames and (word in _KOREAN_SURNAME_SET or not is_english_word(word))):
            index = spaced_text.find(f" {word} ")
            while index >= 0:
                word_end = index + len(word) + 1
                neighbors = spaced_text[max(0, index - 20) : index].split()[-1:]
                neighbors += spaced_text[word_end : word_end + 20].split()[:1]
                if word in _KOREAN_SURNAME_SET or any(map(_can_continue_name, neighbors)):
                    end = spaced_text.find(" ", word_end + 25)
                    start = max(spaced_text.rfind(" ", 0, max(0, index - 10)), 0)
                    yield start, end - 1 if end > 0 else len(text.lower)
                index = spaced_text.find(f" {word} ", index + 1)


@functools.lru_cache(maxsize=100_000)
def _can_continue_name(word: str) -> bool:
    """Return whether `word` can be a part of a name, a particle or an initial."""
    is_connector = word in _PARTICLES.split() or (len(word) == 1 and word != "i")
    return is_connector or (word not in _collect_excluded_words() and any(_classify_word(word)))


def _iter_word_pair_spans(text: NormalizedText, start: int, end: int) -> Iterator[Span]:
    parts = re.split(f"({_WORD})", text.cased[start:end])  # separators and words in alternation
    offsets = list(itertools.accumulate(map(len, parts), initial=start))
    excluded_words, words = _collect_excluded_words(), list(map(str.lower, parts[1::2]))
    indices = [2 * index + 1 for index, word in enumerate(words) if word not in excluded_words]
    name_end = -1
    for first_index, second_index in itertools.pairwise(indices):
        first = _Word(parts[first_index], offsets[first_index], offsets[first_index + 1])
        gap = text.lower[first.end : offsets[second_index]]
        if gap != " " and (len(gap) > 9 or not re.fullmatch(_GAP, gap)):
            continue
        given_fit = _classify_word(first.text)[0]
        if not (given_fit or name_end == first.end) or not (surname_fit := _classify_word(parts[second_index])[1]):
            continue
        second = _Word(parts[second_index], offsets[second_index], offsets[second_index + 1])
        is_continued = name_end == first.end and (surname_fit >= _Fit.AMBIGUOUS or second.text.istitle())
        if is_continued or (given_fit and _is_full_name(text, first, second, given_fit, surname_fit)):
            name_end = second.end
            yield first.start, name_end
    if not _KOREAN_SURNAME_SET.isdisjoint(words):
        yield from (match.span() for match in re.compile(_ROMANIZED_NAME).finditer(text.lower, start, end + 1))


def _is_full_name(text: NormalizedText, first: _Word, second: _Word, given_fit: _Fit, surname_fit: _Fit) -> bool:
    if first.text.lower() == second.text.lower():
        return False
    weaker_fit, stronger_fit = sorted((given_fit, surname_fit))
    is_capitalized = first.text[0].isupper() and second.text[0].isupper() and not second.text.isupper()
    prefix = text.get_prefix(first.start, 30)
    is_answer = text.history and len(text.lower) < 60 and re.search(r"\bname\b[^.]{0,30}$", text.history[0].lower[-40:])
    if (is_answer or re.search(_INTRODUCTION, prefix)) and (is_capitalized or surname_fit > _Fit.FREQUENT):
        return True
    has_cue = bool(re.search(_PERSON_PREFIX, prefix) or re.compile(_PERSON_SUFFIX).match(text.lower, second.end))
    if first.text.lower() in FUNCTION_WORDS:  # "Will Smith", but not "Will Tom come?"
        is_only_surname = surname_fit == _Fit.NAME and _classify_word(second.text)[0] != _Fit.NAME
        return is_only_surname or (
            has_cue and second.text.lower() in load_wordlist("surnames-en") and surname_fit > _Fit.FREQUENT
        )
    if weaker_fit == _Fit.FREQUENT:
        is_infrequent = (
            min(get_word_rank(first.text.lower()), get_word_rank(second.text.lower())) >= _MIN_INFREQUENT_RANK
        )
        has_same_case = first.text.islower() == second.text.islower()
        is_listed = surname_fit == _Fit.NAME and _classify_word(second.text)[0] != _Fit.NAME
        return (is_capitalized and stronger_fit > weaker_fit) or (is_infrequent and has_same_case and is_listed)
    if weaker_fit >= _Fit.AMBIGUOUS:
        return is_capitalized or stronger_fit == _Fit.NAME
    # In another language every word is unknown, and German capitalizes its nouns.
    if is_capitalized and given_fit > _Fit.UNKNOWN:
        return True
    if given_fit == _Fit.NAME and re.fullmatch(" (?:al|el|bin|van|von|o|mc) ", text.lower[first.end : second.start]):
        return True
    if not _is_english_context(text, first.start, second.end):
        return False
    is_long = min(len(first.text), len(second.text)) >= 4 and first.text.islower() == second.text.islower()
    if stronger_fit == _Fit.NAME:
        return is_capitalized or is_long or (has_cue and first.text.islower())
    return has_cue and (is_capitalized or is_long)


def _is_english_context(text: NormalizedText, start: int, end: int) -> bool:
    words = re.findall("[a-zß-ɏ']+", f"{text.get_prefix(start, 40)} {text.lower[end : end + 40]}")
    return 2 * sum(map(is_english_word, words)) >= len(words)

"""Korean full names: a surname and a given name, which Kiwi tells from ordinary words such as 정수기 and 이정도."""

import functools
import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.lexicon import load_wordlist
from tercet.privacy.normalization import MASKED, NormalizedText, Span
from tercet.privacy.prefilter import Prefilter
from tercet.text.korean import load_kiwi

SURNAME = (
    "(?:남궁|황보|제갈|선우|독고|사공|서문|"
    "[김이박최정강조윤장임한오서신권황안송류전홍고문양손배백허유남심노하곽성차주우구나민진지엄채원천방공현함변염여추도소석선설마길연위표명기반라왕금옥육인맹제모탁국어은편용예경봉])"
)
_TITLE = (
    "씨|님|군|양|선생|쌤|샘|교수|과장|대리|부장|차장|팀장|사장|실장|이사|대표|주임|사원|기사|원장|간호사|변호사"
    "|고객|환자|학생|어린이|선배|후배|"
    "언니|오빠|누나|형|엄마|아빠|어머|아버"
)
_PERSON_PARTICLE = "한테|에게|께|이랑|이가|이는|이도|이를|이네|이한테|이하고"
_PARTICLE = (
    "(?:이?(?:랑|라고|라는|란|야|고|요|에요|었|였|네|지|잖|래|다|나|던|면|며)|[이가은는을를의도만과와아]{1,"
    "2}(?![가-힣])|입니|예요|임|인[데가지]|하고|으?로|보다|처럼|부터|까지|꺼|거|건|앞|명의)"
)
_WORD = (
    rf"(?<![가-힣])(?P<name>(?P<surname>{SURNAME})(?P<given>[가-힣]{{2}}))"
    rf"(?=(?P<suffix>(?:{_TITLE}|{_PERSON_PARTICLE}|{_PARTICLE})[가-힣]{{0,6}}|)(?![가-힣]))"
)
_SPACED_WORD = r"(?<![가-힣])[김박최윤권홍황송류곽] [가-힣]{2}"
_INTRODUCTION = (
    r"(?:이름|성함|성명|본명|실명|예금주|받는 ?(?:분|사람)|수령인|수취인|예약자|입금자|보호자|담당자"
    r"|명의)명?[은는이가]?[ :]*$"
)
_SHORT_NAME = (
    rf"(?<![가-힣]){SURNAME}[준훈혁철솔현진민빈율결별찬욱웅건환]"
    rf"(?= ?(?:씨|님|선생|과장|대리|부장|팀장|교수)|입니다|이라고 )"
)
_WORD_LIKE_SURNAMES = "이한전안나오하도어지주우구소기마여노은라제모"
_PLACE_ENDINGS = "시군구동읍면리도역로길산강점국교"


def select_texts(prefilter: Prefilter) -> np.ndarray:
    return prefilter.has_korean(f"{_WORD}|{_SPACED_WORD}|{_SHORT_NAME}")


@functools.lru_cache(maxsize=100_000)
def _get_tag(word: str, suffix: str) -> str | None:
    """Return the part of speech of `word` before `suffix`: "OOV" if it is unknown, `None` if it is not one morpheme."""
    token = load_kiwi().tokenize(word + suffix)[0]
    return ("OOV" if token.oov else token.tag) if token.len == len(word) else None


def is_noun_phrase(word: str) -> bool:
    return all(token.tag in ("NNG", "NNP", "XR", "XSN", "XPN", "UN") for token in load_kiwi().tokenize(word))


def is_proper_noun(word: str) -> bool:
    return _get_tag(word, "") == "NNP"


@functools.cache
def _collect_name_syllables() -> tuple[frozenset[str], frozenset[str]]:
    """Return the first and the second syllables of the listed given names."""
    first_syllables, second_syllables = zip(*load_wordlist("given-names-ko"), strict=True)
    return frozenset(first_syllables) | set("봄복말금점갑을판"), frozenset(second_syllables) | set(
        "온봄별늘랑겸결녀분길구만배봉복덕중필"
    )


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    yield from (match.span() for match in text.iter_matches(None, _WORD) if _is_full_name(text, match))
    for match in text.iter_matches(None, _SPACED_WORD):
        if match[0][-2:] in load_wordlist("given-names-ko"):
            yield match.span()
    yield from (
        match.span()
        for match in text.iter_matches(None, _SHORT_NAME)
        if _get_tag(match[0], " 씨") in ("NNP", "OOV") and match[0][0] in "김이박최허권윤홍황송류곽조강장"
    )


def _is_full_name(text: NormalizedText, match: re.Match[str]) -> bool:
    name, given_name, suffix = match["name"], match["given"], match["suffix"]
    given_names = load_wordlist("given-names-ko")
    first_syllables, second_syllables = _collect_name_syllables()
    is_listed = given_name in given_names
    has_name_syllables = given_name[0] in first_syllables and given_name[1] in second_syllables
    following_text = text.lower[match.end() : match.end() + 6].lstrip(" ")
    is_introduced = _is_introduced(text, match)
    has_title = re.match(_TITLE if has_name_syllables else "(?:씨|님)(?![들])", following_text) is not None
    if not (has_name_syllables or is_introduced or has_title):
        return False
    has_final_consonant = (ord(name[1]) - ord("가")) % 28 > 0
    ends_in_particle = name[2] in ("이아은도의만" if has_final_consonant else "야는가랑도의만")
    if ends_in_particle and not (has_title or is_introduced):
        is_given_name = name[:2] in given_names and not (is_listed and name[2] == "은")
        if is_given_name or (not is_listed and _get_tag(name[:2], "의") == "NNG"):
            return False
    tag = _get_tag(name, suffix)
    if tag in ("NNP", "OOV"):
        is_place = name[2] in _PLACE_ENDINGS and not is_listed
        return (
            is_introduced
            or has_title
            or (not is_place and (is_listed or name[0] in "김이박최정강조윤장임한오서신권황안송류전홍"))
        )
    if tag is not None:
        return is_listed and tag == "NNG" and (is_introduced or suffix.startswith(("씨", "님")))
    # Kiwi splits some names into words: 안정 + 민.
    is_person = is_introduced or has_title or re.match(_PERSON_PARTICLE, suffix) or name[0] in "김박최"
    if not is_listed and has_name_syllables and is_person:
        has_job_title = has_title and not re.match(
            "언니|오빠|누나|형|엄마|아빠|어머|아버|양|군|이사|학생|기사", following_text
        )
        return has_job_title or _get_tag(name, " 씨가") in ("NNP", "OOV")
    if not is_listed or is_person:
        return is_listed
    starts_with_word = _get_tag(name[:2], "") in ("NNG", "MAG", "NP", "IC", "MM")
    return not starts_with_word and (name[0] not in _WORD_LIKE_SURNAMES or _get_tag(name, " 씨가") == "NNP")


def _is_introduced(text: NormalizedText, match: re.Match[str]) -> bool:
    """Return whether the word follows a label such as 예금주 or an account number, or answers a request for a name."""
    if re.search(rf"{_INTRODUCTION}|(?:[0-9]{{4}}|{MASKED}) (?:\w{{2,6}} )?\(?$", text.get_prefix(match.start(), 14)):
        return True
    if re.match("이?라고 (?:합니다|해요)", text.lower[match.end() : match.end() + 8]):
        return True
    return (
        bool(text.history)
        and len(text.lower) <= 12
        and re.search("이름|성함|예금주", text.history[0].lower[-30:]) is not None
    )

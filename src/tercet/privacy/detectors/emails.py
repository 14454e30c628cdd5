"""E-mail addresses, also when spelled out: "ann dot lee at gmail dot com", "minsu 골뱅이 네이버"."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import list_nearby_labels
from tercet.privacy.lexicon import FUNCTION_WORDS, get_word_rank, is_english_word
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter
from tercet.privacy.spelled_digits import ENGLISH_NUMBER

_PROVIDERS = (
    "gmail gmial gamil gmai googlemail hotmail hotmial outlook yahoo ymail icloud aol protonmail proton gmx fastmail "
    "btinternet comcast naver daum hanmail nate kakao"
)
_KOREAN_PROVIDERS = "(?:지|쥐|g|구글 ?|한|핫)메일|(?:네이버|네이트|다음|카카오)(?: ?메일)?|야후|아웃룩|아이클라우드"
# Korean particles directly follow an address, so these patterns do not rely on `\b`.
_PLAIN = r"@(?:[a-z0-9-]{1,63}[.,](?=[a-z]{2,3}(?![a-z]))|[a-z0-9-]{1,63}\.){1,8}[a-z]{2,24}"
_WORD = "[a-z0-9À-ɏ_%+'-]{1,64}"
_MAX_LOCAL_CHARS = 100


def _build_patterns(is_korean: bool) -> tuple[str, str]:
    """Return a pattern for a spelled `@` with the domain, and one for the local part, anchored at its end."""

    def add_korean(alternatives: str) -> str:
        return f"|{alternatives}" * is_korean

    dot = rf"(?:\.| \. ?|\. (?=com|net|org|edu)| dot ?| ?[(\[{{<] ?(?:dot|\.) ?[)\]}}>] ?{add_korean(' ?[닷점쩜] ?')})"
    at = (
        rf" ?@ ?| at | ?[(\[{{<] ?(?:at|@) ?[)\]}}>] ?| at sign "
        rf"|[_-]at[_-]{add_korean(' ?[(]?(?:골뱅이?|앳|엣)[)]? ?')}"
    )
    provider = f"(?:{_PROVIDERS.replace(' ', '|')}|g mail{add_korean(_KOREAN_PROVIDERS)})"
    suffix = (
        f"(?:com|net|org|edu|gov|co|ac|or|go|uk|kr|io|it|es|nl|ch|se|jp|cn|ru|br|eu|ai|de|fr|ca|au|nz|ie|in|me|us"
        f"|dev|info|biz{add_korean('컴|콤|넷|씨오|케이알|오알지')})"
    )
    host = f"[a-z0-9-]{{1,63}}{add_korean('[가-힣]{2,8}?')}"
    domain = (
        rf"(?P<provider>{provider})(?:(?:{dot}| (?=com|net|co\b|uk))?{suffix}){{0,2}}"
        rf"|(?:{host})(?: [a-z]{{2,12}}(?= dot ))?(?:{dot}(?:{host})){{0,3}}(?:{dot}{suffix}){{1,2}}"
    )
    joiner = (
        rf"(?:{dot}| (?:underscore|under score|dash|hyphen|plus) "
        rf"| (?=[0-9]|{ENGLISH_NUMBER}\b){add_korean(' ?(?:언더바|언더스코어|하이픈) ?')})"
    )
    word = f"(?:{_WORD}{add_korean('[가-힣]{2,8}[0-9]{0,6}')})"
    local_part = rf"(?<![a-z0-9])(?:(?:[a-z] ){{2,20}}(?=[a-z0-9]))?(?:{_WORD}{joiner}){{0,7}}{word}$"
    return (
        rf"(?P<at>{at}{add_korean(f' ?(?={_KOREAN_PROVIDERS})')}| (?={provider}))(?:{domain})(?![a-z0-9])",
        local_part,
    )


_SPELLED_PATTERNS = {is_korean: _build_patterns(is_korean) for is_korean in (False, True)}
_AFTER_PROVIDER = (
    r"(?:g ?mail|hotmail|outlook|yahoo|icloud|e-?mail)(?: address| id)?(?: is|'s|[:,]| -)? (?:it'?s )?"
    r"([a-z][a-z0-9._-]{3,40})(?<!\.)(?![@a-z0-9])"
)
_AFTER_KOREAN_PROVIDER = (
    r"(?:메일|네이버|이멜) ?(?:주소|아이디|계정)?[은는:]? ?([a-z][a-z0-9._-]{3,40})(?<!\.)(?![@a-z0-9])"
)


def select_texts(prefilter: Prefilter) -> np.ndarray:
    has_korean_term = prefilter.has_korean(f"골뱅|[앳엣닷]|메일|이멜|[A-Za-z]{{3}}|[0-9] ?(?:{_KOREAN_PROVIDERS})")
    has_address_phrase = prefilter.has_words(f"dot {_PROVIDERS}") | (
        prefilter.has_words("email email's mail") & prefilter.is_short
    )
    has_host = prefilter.has_pattern(
        r"at\W{1,2}[\w.-]{1,60}\.[a-z]{2}", prefilter.has_words("com net org edu uk") | prefilter.is_short
    )
    return prefilter.batch.has_symbol("@") | has_korean_term | has_address_phrase | has_host


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    for match in text.iter_matches(_PLAIN):
        local_part = re.search(r"[a-z0-9À-ɏ._%+'-]{1,64}$", text.get_prefix(match.start(), 64))
        if local_part and not re.search(
            r"://[^\s/]*:\S*$", text.get_prefix(match.start(), 100)
        ):  # not a URL's password
            yield match.start() - len(local_part[0].lstrip("'.")), match.end()
    domain_pattern, local_pattern = _SPELLED_PATTERNS[text.has_hangul]
    for match in text.iter_matches(domain_pattern):
        local_part = re.search(local_pattern, text.get_prefix(match.start(), _MAX_LOCAL_CHARS))
        if local_part and _is_spelled_address(text, local_part[0], match):
            yield _extend_over_name(text, match.start() - len(local_part[0]), match), match.end()
    for match in text.iter_matches(_AFTER_PROVIDER, _AFTER_KOREAN_PROVIDER):
        if re.search("[a-z][._][a-z]|[0-9]", match[1]) and not re.search(r"\.(?:com|net|org)$", match[1]):
            yield match.span(1)


def _is_spelled_address(text: NormalizedText, local_part: str, match: re.Match[str]) -> bool:
    """Reject prose such as "I work at yahoo" and "look at example.com"."""
    at, domain = match["at"].strip(), text.lower[match.end("at") : match.end()]
    is_distinctive = re.search("[a-z]", local_part) and re.search(r"[0-9._]| dot |underscore|ty |[점닷쩜]", local_part)
    if at not in ("", "at"):
        is_in_url = re.search(r"://\S*$", text.get_prefix(match.start(), 100))
        return not is_in_url and (at != "@" or local_part.isascii() or match["at"] == "@")
    if not at:
        has_suffix = match["provider"] and domain != match["provider"]
        is_korean_provider = not domain.isascii() and (
            domain != "다음" or bool(list_nearby_labels(text, match.span(), "email"))
        )
        return bool(is_distinctive and match["provider"] and (has_suffix or is_korean_provider or "mail" in domain))
    if local_part in FUNCTION_WORDS:
        return False
    is_labelled = list_nearby_labels(text, match.span(), "email")
    if match["provider"]:
        return bool(is_distinctive or is_labelled or "mail" in match["provider"] or not is_english_word(local_part))
    return bool(" dot" in domain or is_labelled or (is_distinctive and not local_part[0].isdecimal()))


def _extend_over_name(text: NormalizedText, start: int, match: re.Match[str]) -> int:
    """Include the first word of a dictated local part: "ann lee at gmail"."""
    word = re.search(r"(?<![\w'])([a-z]{1,20}) $", text.get_prefix(start, 22))
    is_name = word and match["at"] == " at " and get_word_rank(word[1]) > 3000 and word[1] not in ("email", "mail")
    return start - len(word[0]) if word and is_name else start

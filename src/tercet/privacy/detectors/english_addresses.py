"""Street addresses in Latin script, with their flat number, town and postcode."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import ENGLISH_UNIT, blank_non_identifiers, has_unit, list_nearby_labels
from tercet.privacy.lexicon import FUNCTION_WORDS, get_word_rank
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter
from tercet.privacy.spelled_digits import ENGLISH_DIGIT_WORDS, ENGLISH_NUMBER

_STREET_TYPES = (
    "street st str road rd avenue ave av boulevard blvd lane ln crescent cres terrace terr pkwy parkway mews "
    "gardens gdns ct hwy"
)
# These are also everyday words, so an address with one needs other evidence.
_WEAK_STREET_TYPES = (
    "drive dr way close court place pl square sq row hill park green grove walk view rise circle cir trail trl loop "
    "highway alley plaza quay wharf parade heights ridge vale wynd gate broadway house mansions building tower "
    "nagar marg "
    "hollow run path pass point pike bend cove creek crossing landing meadow meadows glen chase croft end fields "
    "approach mead mount bank yard cottages villas estate lodge circuit esplanade promenade turnpike expressway commons"
)
_FOREIGN_STREET_TYPES = "rue calle avenida rua piazza viale carrer chemin"
_STREET_NAMES = "church high main school station park mill green water river lake spring north south east west college"
_ADDRESS_WORDS = "box zip zipcode postcode address adress addy live lives moved strasse straße"
_UNIT_TYPES = "flat apt apartment appt unit suite ste"
_NAME = r"(?:[a-zß-ɏ][a-zß-ɏ'.-]{0,24}|[0-9]{1,3}(?:st|nd|rd|th))"
_NUMBER = r"(?<![\w$#.,:/'-])(?:[0-9]{1,4}[a-z]?[/-])?[0-9]{1,5}[a-z]?"
_STREET_TYPE = f"{_STREET_TYPES} {_WEAK_STREET_TYPES}".replace(" ", "|")
_STREET = rf"(?=[0-9]){_NUMBER},? (?=(?P<name>(?:{_NAME} ){{1,4}})(?P<type>{_STREET_TYPE})(?![a-z'-]))"
_SPELLED_STREET = _STREET.replace(f"(?=[0-9]){_NUMBER}", rf"\b{ENGLISH_NUMBER}(?<!\bone)")
_FOREIGN_STREET = (
    rf"\b(?:[0-9]{{1,4}},? (?:{_FOREIGN_STREET_TYPES.replace(' ', '|')}|avenue|boulevard)(?: (?:de|du|des|la|le))*"
    rf"(?: {_NAME})"
    rf"|(?:(?:{_FOREIGN_STREET_TYPES.replace(' ', '|')})(?: {_NAME}){{1,4}},?"
    rf"|[\w-]{{3,30}} ?(?:stra(?:ss|ß)e|str\.|weg|platz|gasse|allee|straat|gracht|gatan))"
    r" [0-9]{1,4}[a-z]?\b)"
)
_UNIT = (
    rf"(?:(?:{_UNIT_TYPES.replace(' ', '|')}|floor|room|bldg)\.? ?(?:no\.? |number |#)?|#)"
    rf"(?:[a-z]?-?[0-9]{{1,4}}(?:[/-][0-9]{{1,4}}|-?[a-z])?|(?<= )[b-h])(?![a-z0-9'])"
)
_POSTCODE = (
    r"[a-z]{1,2}[0-9][0-9a-z]? ?[0-9][abd-hjlnp-uw-z]{2}|[a-z][0-9][a-z] ?[0-9][a-z][0-9]"
    r"|[a-z][0-9]{2} [a-z][a-z0-9]{3}(?<=[0-9])"
)
_STATES = (
    "al ak az ar ca co ct de dc fl ga hi id il in ia ks ky la me md ma mi mn ms mo mt ne nv nh nj nm ny nc nd oh ok or "
    "pa ri sc sd tn tx ut vt va wa wv wi wy nsw vic qld tas act on bc ab qc"
)
_STATE = f"(?:{_STATES.replace(' ', '|')})"
_LOCALITY = (
    rf"(?:,? in|[,\n])?\s*(?P<town>(?:{_NAME},?\s+){{0,4}}?)"
    rf"(?:{_POSTCODE}|(?:{_STATE},? )?[0-9]{{5,6}}(?:-[0-9]{{4}})?|{_STATE} [0-9]{{4}})(?![a-z0-9])"
)
_STANDALONE = (
    rf"(?<![a-z0-9/=_-])(?:(?P<postcode>{_POSTCODE})|p\.? ?o\.? box #?[0-9]{{1,6}}|(?=flat|ap){_UNIT})(?![a-z0-9])"
)
_LABELLED = (
    r"(?:add?ress?|addy|addr|(?:live|lives|living) at|moved to)(?: is|'s)?[ :]+"
    rf"(?P<street>[0-9]{{1,5}}[a-z]?(?: [nsew]\.?)? (?P<name>{_NAME}))"
    rf"|(?:(?:zip|post(?:al)?) ?(?:code)?(?=\D+[0-9]{{4}})|(?:house|door) (?:number|no))(?: is|'s)?[ :]+"
    rf"(?P<zip>[0-9]{{1,6}}(?:-[0-9]{{4}})?)\b"
)
_COUNTED_NOUN = (
    rf"{ENGLISH_UNIT}|(?:star|lane|way|car|man|story|storey|point|more|other|different|new|big|hard|wheel|speed"
    rf"|inch|bit|doors?|houses?|stops?|am|pm)\b"
)
_CANDIDATE = (
    rf"[0-9](?i:[a-z]?,? (?:\S+ ){{1,4}}(?:{_STREET_TYPE})\b|(?<=[a-z][0-9])\w? ?[0-9][a-z]|(?<=\b[0-9])[0-9]{{4}} )"
)
_PREPOSITION = r"(?:\b(?:at|to|by|is|its|it's|on|in|from|number|no)|[@:]) $"


def select_texts(prefilter: Prefilter) -> np.ndarray:
    has_number = prefilter.has_digits(1)
    keywords = f"{_FOREIGN_STREET_TYPES} {_UNIT_TYPES} {_ADDRESS_WORDS}"
    has_street = prefilter.has_pattern(_CANDIDATE, has_number & ~prefilter.is_short)
    has_spelled_number = (
        prefilter.has_words(ENGLISH_DIGIT_WORDS) & prefilter.has_words(_STREET_TYPES) & prefilter.is_short
    )
    has_keyword = prefilter.has_pattern(
        rf"(?i)\b(?:{keywords.replace(' ', '|')})\b\D{{0,25}}\d", has_number & prefilter.has_words(keywords)
    )
    return has_street | has_spelled_number | has_keyword | (has_number & prefilter.is_short)


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    numeric_text = blank_non_identifiers(text)
    is_short = len(numeric_text) < 100 and re.search(
        "teen|ty|tw|th[r]|f[oi][uv]|six|[es]ven|eight|nine|ten", numeric_text
    )
    for match in re.finditer(
        f"{_STREET}" if re.search("[0-9]", numeric_text) or not is_short else _SPELLED_STREET, numeric_text
    ):
        if span := _find_street_address(text, match):
            yield span
    if re.search(
        r"stra|str\.|weg|platz|gasse|allee|gracht|gatan|ru[ea] |calle |aven|boul|piazza|viale|carrer|chemin",
        numeric_text,
    ):
        for match in re.finditer(_FOREIGN_STREET, numeric_text):
            if FUNCTION_WORDS.isdisjoint(match[0].split()):
                yield _extend_span(text, *match.span())
    for match in re.finditer(_STANDALONE, numeric_text):
        is_ordinal = match["postcode"] and re.search("1st|2nd|3rd|[0-9](?:th|gb|tb|hz|hr|lb|ft)$", match[0])
        if not is_ordinal and re.search("[0-9]", match[0]) and not has_unit(text, match.end()):
            yield _extend_span(text, *match.span()) if not match["postcode"] else match.span()
    yield from _iter_labelled_spans(text, numeric_text)


def _iter_labelled_spans(text: NormalizedText, numeric_text: str) -> Iterator[Span]:
    """Yield the addresses without a street type that follow a label, or answer one."""
    for match in re.finditer(_LABELLED, numeric_text):
        if match["zip"]:
            yield match.span("zip")
        elif _is_street_name(match["name"]):
            yield _extend_span(text, match.start("street"), match.end())
    answer = re.match(rf"(?:it'?s )?([0-9]{{1,5}}[a-z]? ({_NAME})|[0-9]{{5}}$)", numeric_text)
    labels = list_nearby_labels(text, answer.span(1), "address") if answer else []
    if answer and any(not label.is_weak for label, _ in labels) and (not answer[2] or _is_street_name(answer[2])):
        yield _extend_span(text, *answer.span(1))


def _is_street_name(name: str) -> bool:
    return FUNCTION_WORDS.isdisjoint(name.split()) and not re.match(_COUNTED_NOUN, name)


def _find_street_address(text: NormalizedText, match: re.Match[str]) -> Span | None:
    words = [*match["name"].split(), match["type"]]
    # The pattern is greedy, so the street can end at an earlier word: "12 oak road near the park".
    while len(words) > 1 and not (
        re.fullmatch(_STREET_TYPE, words[-1].rstrip(".")) and _is_street_name(" ".join(words).removeprefix("the "))
    ):
        words.pop()
    if len(words) < 2 or (words[:-1] == ["the"] and words[-1] in ("way", "road", "street", "house", "park", "place")):
        return None
    start, end = match.start(), match.end() + len(" ".join(words).rstrip("."))
    span = _extend_span(text, start, end)
    if words[-1].rstrip(".") in _STREET_TYPES.split():
        return span
    has_details = re.search("[0-9]", text.lower[span[0] : start] + text.lower[end : span[1]])
    is_capitalized = text.cased[match.end() : end].istitle()
    has_rare_name = any(get_word_rank(word) > 1500 or word in _STREET_NAMES.split() for word in words[:-1])
    is_introduced = start == 0 or re.search(_PREPOSITION, text.get_prefix(start, 10))
    is_labelled = list_nearby_labels(text, span, "address")
    return span if has_details or is_labelled or (is_capitalized + has_rare_name + bool(is_introduced) >= 2) else None


def _extend_span(text: NormalizedText, start: int, end: int) -> Span:
    """Extend a street over the flat and building before it, and the flat, town and postcode after it."""
    if unit := re.search(
        rf"\b{_UNIT},?\s+(?:(?:{_NAME} ){{1,2}}(?:house|court|building|tower),? |at |in )?$", text.get_prefix(start, 60)
    ):
        start -= len(unit[0])
    elif house := re.search(
        rf"\b(?:the )?(?:{_NAME} )(?:house|cottage|lodge|farm|barn|rectory|court|mansions), $",
        text.get_prefix(start, 40),
    ):
        start -= len(house[0])
    elif unit := re.search(r"\b(?:flat|apt|unit|number|no\.?) $", text.get_prefix(start, 8)):
        start -= len(unit[0])
    details = (
        rf"(?:(?:(?<=county road)|(?<=highway)|(?<=hwy)) [0-9]{{1,4}}\b)?"
        rf"(?: (?:[ns][ew]|[nsew]|north|south|east|west)\b(?!['/]))?"
        rf"(?:\.?,?\s*(?:{_UNIT}|[0-9]{{1,2}}(?:st|nd|rd|th) floor)){{0,2}}"
    )
    if match := re.compile(details).match(text.lower, end):
        end = match.end()
    locality = re.compile(rf"\.?{_LOCALITY}").match(text.lower, end)
    if locality and len(FUNCTION_WORDS.intersection(locality["town"].split()) - {"on", "in"}) == 0:
        end = locality.end()
    return start, _extend_over_town(text, end)


def _extend_over_town(text: NormalizedText, end: int) -> int:
    pattern = re.compile(r"(?:,? in |, ?| )([a-zß-ɏ][a-zß-ɏ-]{1,24})(?![\w'])")
    for _ in range(4):
        match = pattern.match(text.lower, end)
        if not match or match[1] in FUNCTION_WORDS:
            break
        is_capitalized = text.cased[match.start(1)].isupper()
        if not is_capitalized and match[0][0] == " " and match[1] in ("buzz", "ring", "knock"):
            break
        if (
            not is_capitalized
            and (get_word_rank(match[1]) < 6000 or len(match[1]) < 4)
            and not re.compile(r"\W+(?:new [yjo]|l[ao]s |san |st |fort )").match(text.lower, end)
        ):
            break
        end = match.end()
    district = re.compile(rf",? (?:[0-9]{{1,2}}|(?!ok|hi|me|or|in|on){_STATE})(?=$|[\n,.!])").match(
        text.lower, end
    )  # Dublin 4, or a state
    return district.end() if district else end

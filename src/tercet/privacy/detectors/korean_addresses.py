"""Korean addresses: the road-name form, the lot form, and 동 and 호 numbers."""

import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.korean_names import is_proper_noun
from tercet.privacy.detectors.numbers import blank_non_identifiers, has_unit, is_round_number, list_nearby_labels
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_PROVINCE = (
    "(?:서울|부산|대구|인천|광주|대전|울산|세종|경기|강원|충청?[남북]|전라?[남북]|경상?[남북]|제주|수원|성남|분당"
    "|일산|판교|용인|고양|창원|청주|전주|천안)"
    "(?:특별자치|특별|광역)?[시도]?"
)
_NOT_DISTRICT = r"(?!\w*(?:친구|우리|거리|빨리|다시|혹시|잠시|입구|출구|라구|다구|이구|운동|이동|자리)\b)"
_DISTRICT = rf"(?:{_PROVINCE}|{_NOT_DISTRICT}\w{{1,5}}(?:[시군] \w{{1,3}}면|[시군구읍동리]))"
_REGION = rf"(?<!\w)(?:{_DISTRICT},? ?){{1,5}}$"
_NUMBER = r"[0-9]{1,4}(?:(?:-| ?다시 ?|의)[0-9]{1,4})?(?![0-9])"
_ROAD = (
    rf"(?<!\w)(?P<name>[가-힣][가-힣0-9]{{0,14}}?[로길](?: ?[0-9]{{1,4}}(?:번|[가나다라])? ?길)?) ?"
    rf"(?P<number>{_NUMBER})(?!번?길)(?:번지)?"
)
_LOT = (
    rf"(?<!\w)(?P<name>[가-힣]{{1,12}}(?:[0-9]?[동리]|[0-9]가)|[가-힣]{{1,5}}로 [0-9]가) ?(?:산 ?)?"
    rf"(?P<number>{_NUMBER})(?![동호])(?: ?번지)?"
)
_BUILDING_TYPE = (
    "아파트|빌라|오피스텔|빌딩|타워|맨션|빌리지|빌|하우스|캐슬|팰리스|파크|타운|단지|마을|주택|원룸|고시원|기숙사"
    "|상가|[0-9]차|apt|"
    "자이|래미안|푸르지오|힐스테이트|편한세상|더샵|주공"
)
_BUILDING = (
    rf"(?:\w{{2,10}}(?<![은는에서로야고데면집리]) )?\w{{0,14}}(?:{_BUILDING_TYPE})(?: ?[0-9]{{1,2}}(?:단지|차))?"
)
_BLOCK = "(?:[0-9]{1,4}|[a-z]|(?<![가-힣])[가나다라마비씨]|에이) ?동"
_DOOR = r"b?[0-9]{1,4} ?호(?![선점차기텔])"
_UNIT = (
    rf"(?<![0-9a-z])(?:(?P<block>{_BLOCK}(?:,? ?(?:[0-9]{{1,2}}층 )?{_DOOR}| ?[0-9]{{3,4}}(?![0-9]))"
    rf"|[0-9]{{1,4}}-[0-9]{{3,4}}호)|(?P<door>{_DOOR})|[0-9]{{3,4}}(?:동(?!안)|-[0-9]{{3,4}}(?![0-9-])))"
)
_DETAILS = (
    rf"(?:,? ?(?:\(\w{{1,6}}[동가리][^()\n]{{0,25}}\)|\(?(?:우편번호 ?)?[0-6][0-9]{{4}}(?![0-9원-])\)?"
    rf"|(?:지하 ?)?[0-9]{{1,2}}층|지층|반지하|"
    rf"(?:{_BUILDING} ?|[가-힣]{{2,12}} ?)??(?:{_BLOCK}(?: ?[0-9]{{3,4}}(?![0-9 ]?[0-9호]))?|{_DOOR}"
    rf"|[0-9]{{3}}-[0-9]{{3,4}}(?![0-9-])호?)|{_BUILDING})){{0,5}}"
)
_ADVERB = (
    r"으로$|(?:그|이|제|맘|마음|뜻|생각|말한|하던)대로$"
    r"|^(?:바|서|따|새|별|주|실제|정말|진짜|절대|함부|스스|억지|걸|[그이저]걸|[여거저]기|카드|계좌|번호|택배|문자"
    r"|버스|택시|차|뒤|위|아래|프)로$|^(?:가는|오는|출근|퇴근)?길$"
)
_POSTCODE = r"우편 ?번호[는은:]? ?([0-9]{5}|[0-9]{3}-[0-9]{3})(?![0-9])"


def select_texts(prefilter: Prefilter) -> np.ndarray:
    has_address_syllable = prefilter.has_korean("[로길동리가호]|번지|우편|[0-9]-[0-9]")
    return prefilter.has_digits(1) & has_address_syllable


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    if not text.has_hangul:
        return
    numeric_text = blank_non_identifiers(text)
    for pattern in (_ROAD, _LOT):
        for match in re.finditer(pattern, numeric_text):
            span = _extend_span(text, *match.span())
            if _is_street_address(text, match, span):
                yield span
    for match in re.finditer(_UNIT, numeric_text):
        building = re.search(rf"(?<!\w){_BUILDING} ?$", text.get_prefix(match.start(), 40))
        is_labelled = (
            match["door"]
            and len(match[0]) > 3
            and any(list_nearby_labels(text, match.span(), kind) for kind in ("address", "code"))
        )
        is_answer = match["door"] and text.history and re.search("몇 ?[호동]|호수", text.history[0].lower)
        if match["block"] or is_answer or building or is_labelled:
            yield _extend_span(text, match.start() - (len(building[0]) if building else 0), match.end())
    yield from (match.span(1) for match in text.iter_matches(None, _POSTCODE))


def _is_street_address(text: NormalizedText, match: re.Match[str], span: Span) -> bool:
    name, number = match["name"], match["number"]
    is_counted = has_unit(text, match.end()) or re.match(
        r"번(?!지)|[층대배차만천백%:]|호선", text.lower[match.end() : match.end() + 2]
    )
    if (
        re.search(_ADVERB, name)
        or (is_counted and text.lower[match.end() : match.end() + 1] != " ")
        or number[0] == "0"
    ):
        return False
    has_region = span[0] < match.start() or re.match(rf"{_PROVINCE}\w{{3}}|\w{{1,3}}[시구]\w{{3}}", name)
    has_details = re.search("[0-9]", text.lower[match.end() : span[1]])
    if has_region or has_details or re.search("[0-9]번? ?길|번지|대로", match[0]):
        return True
    if re.match("-[0-9]", text.lower[match.end() : match.end() + 2]) or is_round_number(number) or len(name) < 3:
        return False
    is_labelled = any(not label.is_weak for label, _ in list_nearby_labels(text, span, "address"))
    return (
        is_labelled
        or is_proper_noun(name)
        or (name[-1] in "길동" and name[-2:] not in ("운동", "활동") and ("-" in number or name[-1] == "길"))
    )


def _extend_span(text: NormalizedText, start: int, end: int) -> Span:
    """Extend an address over the districts and postcode before it, and the building and unit after it."""
    if region := re.search(_REGION, text.get_prefix(start, 40)):
        start -= len(region[0])
    if postcode := re.search(r"(?<![0-9])[(\[]?[0-6][0-9]{4}[)\]]? $", text.get_prefix(start, 9)):
        start -= len(postcode[0])
    details = re.compile(_DETAILS).match(text.lower, end)
    return start, details.end() if details else end

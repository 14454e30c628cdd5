"""Passwords of plain words, which only their position reveals: "the password is sunflower", "비번은 사랑해야"."""

import re
from collections.abc import Iterator

from tercet.privacy.detectors.korean_names import is_noun_phrase
from tercet.privacy.labels import Label
from tercet.privacy.lexicon import FUNCTION_WORDS, get_word_rank, is_english_word, load_wordlist
from tercet.privacy.normalization import MASKED, NormalizedText, Span

# What people say about a password, or in reply to a request for it.
_COMMENT_WORDS = (
    "wrong incorrect invalid correct right expired weak strong secure insecure safe long short easy hard simple same "
    "different required needed written saved stored changed reset printed taped case sensitive lowercase uppercase "
    "lower upper caps capital capitals capitalized spaces space word one something nothing anything secret private "
    "blank empty missing gone broken working works fine good bad great slow fast free terrible awful spotty dead out "
    "available included unavailable important useless stupid ridiculous obvious complicated impossible unique random "
    "being getting going gonna always never usually probably really actually literally only currently definitely "
    "dunno idk sure sorry sec wait hold hang check checking look ask forgot forget forgotten remember know think "
    "guess clue idea mom mum dad fridge router hmm umm ugh oops huh hey hi hello cheers cool nice perfect awesome got "
    "reminder manager managers protected protection change field box prompt recovery policy hint hash hashes "
    "rules sharing "
    "page screen database file list requirements strength generator security authentication login username password "
    "whatever worked done sent sending try use enter type need set new old ur dude bro mate babe man yea nvm omg wtf"
)
_STOP_WORDS = FUNCTION_WORDS | frozenset(_COMMENT_WORDS.split())
_FILLER = (
    r"(?:(?:it'?s|it is|its|still|just|now|try|use|um+|uh+|lol|haha|ya|yep|its? was|oh|ok|yeah|sure|i think"
    r"|should be|literally|actually)[ ,]+){0,4}"
)
_QUALIFIER = r"(?: (?:for|to|on|of|at)(?: [\w'-]++){1,4}?| here| now| btw| again)"
_VERB = "'?s| is| was| (?:will|should|used to|might|must|would) be|(?: is| has been| was)? (?:changed|set|reset) to"
_CONNECTOR = (
    rf"(?:{_QUALIFIER}?(?:(?P<sign> ?(?:[:=]|-+>|=>| - )+ ?)|(?P<verb>{_VERB})[ :]+)|(?: to| as)?[ \n]+){_FILLER}"
)
_KOREAN_CONNECTOR = (
    r"(?P<verb>[은는이가]|도)?(?P<sign> ?[:=])?\s*(?:(?:그냥|아마|소문자로?|대문자로?|영어로|영문|전부|다) ){0,3}"
)
_WORD = r"[^\W가-힣ㄱ-ㅣ](?:[!#-&*+.0-9@-Z^_a-zß-ɏ'-]*[!#-&*0-9@a-zß-ɏ])?"
_QUOTED = r"""(?:"([^"\n]{3,60})"|'([^'\n]{3,60})'|`([^`\n]{3,60})`)"""
_SENTENCE = r"(?:my|i|the)(?: [a-z0-9]+){2,5}(?=$|\n)"
_STOP_WORD_PASSWORD = r"(?:password|secret|hello|[a-z]{4,12} [a-z]{4,12} [0-9]{2,4})(?=$|[^ a-z0-9-]| lol)"
_WIFI_LABEL = "wi-?fi|pass|와이파이|와파"
_MAX_WORD_COUNT = 24  # a seed phrase
_MIN_RARE_RANK = 1500
_KOREAN_COPULA = r"(?:이야|야|임|입니다|이에요|예요|에요|이고|이래|이요|[으]?로 (?:바꿨|바꿈|했|해놨|설정|변경)\w*)"
_KOREAN_STOP_WORD = (
    r"뭐|머|뭔|무엇|몇|어디|어떻|그대로|잠깐|공유기|냉장고|카운터|영수증|찾기|영타|그거|이거|저거|똑같|동일|비밀"
    r"|생일|생년|전화|번호|아니|모르|몰라|알려|알아|바꿔|바꾸|바뀌|바뀜|필수|"
    r"기억|숫자|영어|영문|소문자|대문자|한글|자리|예전|옛날|전이|같|없|있|문제|오류|설정|변경|입력|초기|해야|어야"
    r"|아야|거$|것|걸$|중$|잠|뒤|앞|새$"
)


def iter_passphrase_spans(text: NormalizedText) -> Iterator[Span]:
    for label in text.labels:
        if label.kind == "password" and (span := _find_after_label(text, label) or _find_before_label(text, label)):
            yield span
        elif label.kind == "password":
            yield from _iter_unknown_words(text, label)
    question = text.history[0] if text.history else None
    if question and len(text.lower) <= 120 and _is_request(question):
        for line in re.finditer(r"[^\n]+", text.lower):
            if span := _find_in_answer(text, line):
                yield span


def _iter_unknown_words(text: NormalizedText, label: Label) -> Iterator[Span]:
    """Yield the words shortly after `label` that no list has, unless they name a service."""
    if label.is_weak and not re.fullmatch(_WIFI_LABEL, text.lower[label.start : label.end]):
        return
    for match in re.compile(r"(?<![!-~])[a-z]{6,40}+(?![0-9@'-]|\.[a-z])").finditer(
        text.lower, label.end, len(text.lower[: label.end + 110])
    ):
        prefix = text.get_prefix(match.start(), 20)
        is_stated = re.search(r"(?:\b(?:it'?s|is|was|be|try|use|it to|just)|[,:-]) $", prefix) and _ends_clause(
            text, match.end()
        )
        is_service = re.search(r"\b(?:for|to|on|of|at|in|the|my|your|ur|a) $", prefix)
        is_near = match.start() - label.end <= 60 and MASKED not in text.lower[label.end : match.start()]
        if (
            is_near
            and (is_stated or not (label.is_weak or is_service or len(text.lower) > 120))
            and _is_unknown(match[0])
        ):
            yield match.span()


def _is_unknown(word: str) -> bool:
    is_listed = is_english_word(word) or word in _STOP_WORDS or word in load_wordlist("proper-nouns-en")
    return (
        not is_listed
        and not re.search("(?:ed|ing|ly|tions?|able)$", word)
        and not is_english_word(word.removesuffix("s"))
    )


def _is_request(turn: NormalizedText) -> bool:
    """Return whether `turn` ends by asking for a password, or by announcing one."""
    labels = [label for label in turn.labels if label.kind == "password" and len(turn.lower) - label.end <= 50]
    if not labels or MASKED in turn.lower[labels[-1].end :]:
        return False
    if all(label.is_weak for label in labels):
        return bool(
            re.search(
                r"what'?s (?:the|your|ur) (?:\w+ )?(?:wi-?fi|pass|login)|(?:^|\w )(?:login|^wi-?fi)\?"
                r"|(?:와이파이|와파) ?(?:뭐|머|좀)",
                turn.lower,
            )
        )
    return len(turn.lower) <= 25 or bool(
        re.search(r"\?|wh?at|send|tell|give|need|remind|know|뭐|머|알려|좀|몇", turn.lower)
    )


def _find_after_label(text: NormalizedText, label: Label) -> Span | None:
    is_korean = not text.lower[label.start : label.end + 1].isascii()
    connector = re.compile(_KOREAN_CONNECTOR if is_korean else _CONNECTOR).match(text.lower, label.end)
    if not connector:
        return None
    if label.is_weak and not re.fullmatch(_WIFI_LABEL, text.lower[label.start : label.end]):
        return None
    if quoted := re.compile(_QUOTED).match(text.lower, connector.end()):
        return quoted.span(quoted.lastindex or 0) if MASKED not in quoted[0] else None
    sentence = (
        re.compile(_SENTENCE).match(text.lower, connector.end()) if connector["sign"] and not label.is_weak else None
    )
    if sentence:
        return sentence.span()
    return _find_in_words(text, label, connector, is_korean)


def _find_in_words(text: NormalizedText, label: Label, connector: re.Match[str], is_korean: bool) -> Span | None:
    words = _list_words(text, connector.end())
    is_stated = not label.is_weak and (connector["sign"] or connector["verb"])
    if is_stated and not words and (match := re.compile(_STOP_WORD_PASSWORD).match(text.lower, connector.end())):
        return match.span()
    if not words:
        return _find_korean_word(text, connector) if text.has_hangul and not label.is_weak else None
    first_word, end = words[0][0], words[-1].end()
    last_word = re.compile(r" ([a-z]{3,12})(?=$|\n)").match(text.lower, end)
    if is_stated and len(words) > 1 and last_word and last_word[1] not in FUNCTION_WORDS:
        end = last_word.end()  # a passphrase can end in a stop word
    is_unknown = len(first_word) >= 5 and not is_english_word(first_word.rstrip("!"))
    if label.is_weak:
        is_distinctive = (is_unknown and len(words) == 1) or (
            len(words) > 1 and words[-1][0].isdecimal() and _is_rare(first_word)
        )
        is_password = is_distinctive and bool(connector["sign"] or connector["verb"] or is_korean)
    elif connector["sign"] or is_korean or is_unknown:
        is_password = True
    elif connector["verb"]:
        is_password = not re.search("(?:ed|ly)$", first_word) and (_is_rare(first_word) or _ends_clause(text, end))
    else:
        is_password = _is_rare(first_word) and _ends_clause(text, end) and not re.search("(?:ed|ly|ing)$", first_word)
    return (words[0].start(), end) if is_password and end - words[0].start() >= 4 else None


def _find_before_label(text: NormalizedText, label: Label) -> Span | None:
    prefix = text.get_prefix(label.start, 80)
    pattern = (
        r"(?<![a-z'])([a-z]{4,40})(?:,? (?:is|thats|that's|as) (?:the|my|our|your|ur) (?:[a-z-]+ )?"
        r"|(?:이|가| 이게| 이거| 이거가) (?:\w+ )?)$"
    )
    match = re.search(pattern, prefix)
    if label.is_weak or not match or match[1] in _STOP_WORDS or not _is_rare(match[1]):
        return None
    return label.start - len(match[0]), label.start - len(match[0]) + len(match[1])


def _find_in_answer(text: NormalizedText, line: re.Match[str]) -> Span | None:
    filler = re.compile(
        rf"(?:{MASKED}+[ /,:]+(?:and )?)?{_FILLER}(?:(?:아마|그냥|응|ㅇㅇ|아|음|그거|소문자로) )*[\"']?"
    ).match(text.lower, line.start())
    words = _list_words(text, filler.end() if filler else line.start())
    if not words and text.has_hangul:
        return _find_korean_noun(text, filler.end() if filler else line.start())
    if not words or not _ends_clause(text, words[-1].end()) or re.match("(?:ha|he|lo|ah|hm|oo)+h?$", words[0][0]):
        return None
    is_password = len(words) > 2 or any(_is_rare(word[0]) for word in words)
    return (words[0].start(), words[-1].end()) if is_password and words[-1].end() - words[0].start() >= 5 else None


def _find_korean_word(text: NormalizedText, connector: re.Match[str]) -> Span | None:
    script = "(?:영타로|영어로|한글로|영문으로)"
    is_announced = connector["sign"] or re.search(script, text.lower[connector.start() : connector.end() + 4])
    pattern = (
        rf"(?:{script} )?([가-힣]{{2,12}}?)(?:{'(?!야)' * bool(connector['sign'])}{_KOREAN_COPULA}(?![가-힣?])"
        rf"|[을를]? {script}{'|(?![가-힣])' * bool(is_announced)})"
    )
    match = re.compile(pattern).match(text.lower, connector.end())
    is_separate = connector.end() > connector.start() and connector[0][-1] in " :=\n"
    if not is_separate:
        return None
    return (
        match.span(1)
        if match and not re.search(_KOREAN_STOP_WORD, match[1])
        else _find_korean_noun(text, connector.end())
    )


def _find_korean_noun(text: NormalizedText, start: int) -> Span | None:
    """Return the span of a compound noun that fills the rest of the line."""
    match = re.compile(rf"([가-힣]{{3,12}}?)(?:{_KOREAN_COPULA})?[ ㅋㅎ.!~]*(?:$|\n)").match(text.lower, start)
    return match.span(1) if match and not re.search(_KOREAN_STOP_WORD, match[1]) and is_noun_phrase(match[1]) else None


def _list_words(text: NormalizedText, start: int) -> list[re.Match[str]]:
    """Return the consecutive words from `start` that are not stop words."""
    words: list[re.Match[str]] = []
    pattern = re.compile(_WORD if text.has_hangul else _WORD.replace("가-힣ㄱ-ㅣ", ""))
    while len(words) < _MAX_WORD_COUNT and (word := pattern.match(text.lower, start)):
        if word[0].rstrip("!") in _STOP_WORDS and not (
            word[0] == "correct" and text.lower.startswith(" horse", word.end())
        ):
            break
        if word[0].isdecimal() and not words:
            break
        words.append(word)
        if text.lower[word.end() : word.end() + 1] != " ":
            break
        start = word.end() + 1
    return words


def _is_rare(word: str) -> bool:
    return get_word_rank(word) >= _MIN_RARE_RANK


def _ends_clause(text: NormalizedText, index: int) -> bool:
    pattern = (
        r"[\"']? ?(?:$|[^a-z ?]|(?:all|no|with|one word|lower|lol|btw|i think|and|but|so|if|now|then|for|dont|haha"
        r"|capital)\b)"
    )
    return re.compile(pattern).match(text.lower, index) is not None

"""Detection of chat logs in a dialect that no reader knows. As plain text, they would be trained on without masking."""

import itertools
import re
from collections import Counter

from tercet.errors import InputError

_MAX_LINES, _MAX_LINE_CHARS = 400, 300  # that are examined
_MIN_MESSAGES = 3
_MIN_CONVERSATIONAL_FRACTION = 0.15

_DATE = (
    r"(?:\d{1,4} ?[-/.년年] ?\d{1,2} ?[-/.월月] ?\d{1,4}[.일日]?|(?:\d{1,2}\.? )?[^\W\d]{3,9}\.? \d{1,4}(?:,? \d{4})?)"
)
_DAY_PERIOD = r"(?:(?i:[ap]\.? ?m\.?)|오[전후]|[上下]午|午[前後])"
_TIMESTAMP = (
    rf"[\[(]?(?:[^\W\d]{{2,9}},? )??(?:(?P<date>{_DATE})(?:T|[,| -]{{1,3}}| at ))?(?:{_DAY_PERIOD} ?)?"
    rf"(?P<time>\d{{1,2}}[:.h]\d\d(?:[:.]\d\d)?)(?:[.,]\d{{1,6}})?(?: ?{_DAY_PERIOD})?"
    r"(?:Z| ?UTC| ?[-+]\d\d:?\d\d)?[\])]?"
)
_NAME = r"(?P<name>[~@]?[^\W\d][\w.'’@-]{0,30}(?: [^\W\d][\w.'’-]{0,30}){0,2}|\+?\d[\d ()-]{6,18}\d)"
_SEPARATOR = r"(?:\s{0,3}[-–—|,;~:]\s{0,3}|\s{1,8})"
_INLINE_MESSAGES = [  # the text follows on the same line
    re.compile(rf"{_TIMESTAMP}{_SEPARATOR}{_NAME}(?: ?[:：>]|\t| [|–—-] )\s*(?P<text>\S.*)"),
    re.compile(rf"{_TIMESTAMP}{_SEPARATOR}?[<\[][ +]?{_NAME}[>\]]:?\s*(?P<text>\S.*)"),
    re.compile(rf"\[?{_NAME}\]?,? (?=[\[(]){_TIMESTAMP}:? (?P<text>\S.*)"),
]
_MESSAGE_HEADERS = [  # the text is on the next line; `name: timestamp` is a key and its value instead
    re.compile(rf"{_TIMESTAMP}{_SEPARATOR}{_NAME}(?:#\d{{4}}|\(\d+\))?:?"),
    re.compile(rf"{_NAME}(?!:){_SEPARATOR}{_TIMESTAMP}:?"),
]
_LOG_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|FATAL|CRITICAL|SEVERE)\b")
_LABEL = re.compile(  # of an entry in a program's log or a diary
    r"trace|debug|info|notice|warn(?:ing)?|error|fatal|critical|std(?:out|err)|kernel|server|client|worker.*|main"
    r"|breakfast|lunch|dinner|morning|afternoon|evening|night|notes?|mood|weather|todo|update|dream|work|sleep"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|아침|점심|저녁|메모|날씨|기분|정보|경고|오류|朝食?|昼食?|夕食|夜",
    re.IGNORECASE,
)
_CONVERSATIONAL = re.compile(
    r"[?!]|[^\0-\x7f]|\+\d{7}|\d{3}[ -]\d{3,4}[ -]\d{4}"
    r"|\b(?:you|your|u|me|my|i|we|hi|hey|hello|thanks|ok|okay|yes|yeah|sure|lol"
    r"|ich|du|je|tu|oui|ja|hola|que|ciao)\b",
    re.IGNORECASE,
)

_HTML_START = re.compile(r"[\s\ufeff]*<(?:!doctype html|html)", re.IGNORECASE)
_HTML_SIGNATURES = {  # a class matches in the style sheet, which precedes the messages, or in an attribute
    "Telegram": re.compile(r'<body onload="CheckLocation\(\);">'),
    "Facebook, Messenger or Instagram": re.compile(r'(?:\.|class="(?:[\w -]{0,80} )?)(?:_a6-g|_2lej)(?: ?[{,"]| \w)'),
    "DiscordChatExporter": re.compile(r'(?:\.|class="?)chatlog__message-group\b'),
}


def is_chat_log(prefix: str) -> bool:
    """Return whether most of `prefix` consists of timestamps and recurring names, with conversational text."""
    lines = [line.strip("\u200e\u200f\ufeff \r")[:_MAX_LINE_CHARS] for line in prefix.split("\n") if line.strip()]
    lines = [re.sub("[\u00a0\u202f]", " ", line) for line in lines[:_MAX_LINES]]
    if 5 * sum(bool(_LOG_LEVEL.search(line)) for line in lines) > len(lines):
        return False
    for pattern in _INLINE_MESSAGES:
        messages = [(match, match["text"]) for match in map(pattern.fullmatch, lines) if match]
        if 5 * len(messages) >= 2 * len(lines) and _is_conversation(messages):
            return True
    for pattern in _MESSAGE_HEADERS:
        messages = [(match, text) for line, text in itertools.pairwise(lines) if (match := pattern.fullmatch(line))]
        if 4 * len(messages) >= len(lines) and _is_conversation(messages):
            return True
    return False


def _is_conversation(messages: list[tuple[re.Match[str], str]]) -> bool:
    if len(messages) < _MIN_MESSAGES:
        return False
    first_header = messages[0][0]
    if not first_header["date"] and re.match(r"00?[:.]0[01]", first_header["time"]):
        return False  # subtitles and transcripts count from the start of the recording
    name_counts = Counter(header["name"] for header, _ in messages)
    label_count = sum(count for name, count in name_counts.items() if _LABEL.fullmatch(name))
    conversational_count = sum(bool(_CONVERSATIONAL.search(text)) for _, text in messages)
    return (
        3 * len(name_counts) <= 2 * len(messages)
        and 3 * label_count < len(messages)
        and conversational_count >= _MIN_CONVERSATIONAL_FRACTION * len(messages)
    )


def reject_html_export(path: object, prefix: str) -> None:
    """Raise `InputError` if `prefix` is the start of a chat app's HTML export."""
    for app, signature in _HTML_SIGNATURES.items() if _HTML_START.match(prefix) else ():
        if signature.search(prefix):
            raise InputError(
                f"{path} is an HTML export of {app}, which cannot be parsed or masked. "
                "Export the chat as JSON, and omit the HTML files from the input."
            )


def reject_unknown_log(path: object, prefix: str) -> None:
    """Raise `InputError` if `prefix`, the start of a file in no known format, is that of a chat log."""
    reject_html_export(path, prefix)
    if is_chat_log(prefix):
        raise InputError(
            f"{path} is a chat log in no known format, so its personal data cannot be masked. Convert it to a CSV with "
            'the columns time, speaker and text. If it is not a chat, pass it as JSON Lines of {"text": "..."}.'
        )

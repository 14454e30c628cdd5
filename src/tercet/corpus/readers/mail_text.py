"""The text that the sender of a mail wrote: decoding, and removal of quotations and signatures in any language."""

import codecs
import contextlib
import re

# Mail programs declare a character set, and write a superset of it.
_CHARSET_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "euc_kr": "cp949",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "shift_jis": "cp932",
    "iso2022_jp": "iso2022_jp_ext",
}
_CHARSET_ALIASES = {
    "windows-874": "cp874",
    "windows-949": "cp949",
    "iso-8859-8-i": "iso-8859-8",
    "unknown-8bit": "ascii",
}
_DEVICE = r"(?:iPhone|iPad|Android|Galaxy|Samsung|Huawei|BlackBerry)"
# Starts a signature, or a quotation that extends to the end of the mail.
_BODY_END = re.compile(
    r"^(?:-- +$|Begin forwarded message:"
    r"|-{2,} ?(?:Original [Mm]essage|Forwarded message|next part|원본 메시지|원본 메일|전달된 메시지) ?-{2,}"
    r"|(?:_{20,}\n+)?(?:From|보낸 ?사람): .*\n(?:Sent|Date|To|보낸 ?날짜|받는 ?사람): |Sent from my \w+(?: \w+)?$"
    r"|나의 iPhone에서 보냄|Get Outlook for |--$(?=(?:\n.{0,80}){0,6}\Z)"
    r"|(?:Von meinem|Envoyé de mon|Enviado (?:desde mi|do meu)|Inviato da|Verstuurd vanaf mijn|Skickat från min"
    rf"|Sendt fra min|Wysłane z|Отправлено с|Dikirim dari|发自我的|從我的) ?{_DEVICE}.{{0,12}}$|{_DEVICE}から送信$"
    r"|.{0,30}Outlook.{0,30}<https://aka\.ms/\w+>$)",
    re.MULTILINE,
)
_ATTRIBUTION_VERB = re.compile(r"(?:wrote|writes|schrieb.{0,100}|a écrit ?|escribió|escreveu|ha scritto|작성):$")
_ADDRESS = re.compile(r"[\w.+-]@[\w-]+\.\w")
_BRACKETED_ADDRESS = re.compile(r"(?:<|\[mailto:)\s?[^\s<>@]{1,64}@[^\s<>@]{1,255}\s?[>\]]")
_CLOCK = re.compile(r"\d(?:[:.]| ?h ?)\d\d(?!\d)")
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)|\d[-/.]\d\d?[-/.]\d\d")
_FIELD = re.compile(r"\*?[^\s\d:：>][^\d:：]{0,24}(?::\*?(?:\s|$)|：)\s*(?P<value>.*)")
_SEPARATOR = re.compile(r"\s*(?:[-_=]{5,}|-{2,}(?P<title>[^-].{0,60}?)-{2,})\s*")
_SUBJECT_PREFIXES = re.compile(r"^(?:\w{1,8} ?[:：]\s*)+")
_MAX_ATTRIBUTION_LINES, _MAX_ATTRIBUTION_CHARS = 3, 300
_MIN_FIELD_COUNT = 3


def decode_payload(payload: bytes, charset: str) -> str:
    codec = codecs.lookup(_CHARSET_ALIASES.get(charset, charset.removeprefix("x-"))).name
    superset = _CHARSET_SUPERSETS.get(codec, codec)
    # Text in a Latin character set is almost never valid UTF-8 by chance.
    for candidate in ("utf-8", superset) if superset == "cp1252" else (superset,):
        with contextlib.suppress(UnicodeError):
            return payload.decode(candidate)
    return payload.decode(codec)


def join_flowed_lines(text: str, deletes_space: bool) -> str:
    """Undo the line wrapping of `format=flowed` (RFC 3676). `deletes_space` is its parameter `DelSp`."""
    parts: list[str] = []
    flowed_depth = None  # the quotation depth of the previous line, if that ended in a soft break
    for line in text.replace("\r\n", "\n").split("\n"):
        depth = len(line) - len(line.lstrip(">"))
        content = line[depth:].removeprefix(" ")
        if depth != flowed_depth or content == "-- ":
            parts.append("\n" + ">" * depth)
        flowed_depth = depth if content.endswith(" ") and content != "-- " else None
        parts.append(content[:-1] if deletes_space and flowed_depth is not None else content)
    return "".join(parts)[1:]


def remove_quotations(text: str, subject: str) -> str:
    text = _BODY_END.split(text.replace("\r\n", "\n").replace("\xa0", " ").rstrip(), maxsplit=1)[0]
    lines = [line.rstrip() for line in text.split("\n")]
    retained: list[str] = []
    is_quoting = False
    for line in [*lines[: _find_quoted_header(lines, subject)], ">"]:  # an attribution may also end the text
        if not line.lstrip().startswith(">") or _is_wrapped_address(retained, line):
            retained.append(line)
            is_quoting = is_quoting and not line
        elif not is_quoting:
            _remove_attribution(retained)
            is_quoting = True
    return re.sub(r"\n{3,}", "\n\n", "\n".join(retained)).rstrip()


def _is_wrapped_address(previous_lines: list[str], line: str) -> bool:
    """Return whether the `>` that starts `line` closes an address on the previous line."""
    return bool(previous_lines and line.endswith(":") and re.search(r"<[^\s<>@]+@[^\s<>]+$", previous_lines[-1][-200:]))


def _remove_attribution(lines: list[str]) -> None:
    """Remove the last lines if they introduce a quotation: they end in a colon, and have a date or an address."""
    end = len(lines)
    while end and not lines[end - 1]:
        end -= 1
    if not end or not lines[end - 1].rstrip("\u200f\u202c\u200e").endswith((":", "：")):
        return
    start = end
    for index in reversed(range(max(0, end - _MAX_ATTRIBUTION_LINES), end)):
        text = " ".join(lines[index:end])
        if not lines[index] or len(text) > _MAX_ATTRIBUTION_CHARS:
            break
        has_verb, has_address = _ATTRIBUTION_VERB.search(text), _BRACKETED_ADDRESS.search(text)
        # An earlier line that ends a sentence belongs to the body.
        if index < end - 1 and lines[index].endswith((".", "!", "?")) and not _CLOCK.search(lines[index]):
            break
        if _YEAR.search(text) and (_CLOCK.search(text) or has_address):
            start = index
            break
        if start == end and (has_verb or has_address):
            start = index
    del lines[start : len(lines) if start < end else end]


def _find_quoted_header(lines: list[str], subject: str) -> int:
    """Return the index at which the header fields of a quoted or forwarded mail start, or the number of `lines`."""
    subject, start = _SUBJECT_PREFIXES.sub("", subject.strip()), 0
    while start < len(lines):
        values: list[str] = []
        while start + len(values) < len(lines) and (field := _FIELD.match(lines[start + len(values)])):
            values.append(field["value"])
        if len(values) >= _MIN_FIELD_COUNT and any(map(_YEAR.search, values)) and any(map(_CLOCK.search, values)):
            previous = next((index for index in reversed(range(max(0, start - 3), start)) if lines[index]), start)
            separator = _SEPARATOR.fullmatch(lines[previous])
            has_subject = bool(subject) and _SUBJECT_PREFIXES.sub("", values[-1]) == subject
            has_sender = _BRACKETED_ADDRESS.search(values[0])
            # An invitation has fields too, such as a date and a contact.
            if has_subject or has_sender or (separator and separator["title"] and any(map(_ADDRESS.search, values))):
                is_introduction = previous < start and lines[previous].endswith((":", "："))
                return previous if separator or is_introduction else start
        start += len(values) + 1
    return len(lines)

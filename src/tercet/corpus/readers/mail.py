"""Mailboxes in mbox format. Quotations and signatures are removed.

The plain part is read, or else the HTML part. A signature needs a `-- ` line. A mail of over 100 MiB is skipped.
"""

import email
import email.policy
import email.utils
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import cast

from tercet.corpus.files import iter_byte_lines, open_bytes
from tercet.corpus.messages import Message
from tercet.corpus.readers.mail_text import decode_payload, join_flowed_lines, remove_quotations
from tercet.corpus.readers.source import Format, SourceFile, chain_files
from tercet.corpus.readers.timestamps import to_unix_time

# Not every program escapes body lines that begin with `From `, so the rest of the line must match too.
_FROM_LINE = (
    r"From (?:\S+(?: at \S+)? +(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? [\w ]{5,12} \d\d?:\d\d.{0,30}"
    r"|(?:[^\s@]+@\S+|-|MAILER-DAEMON)\s*?)\r?$"
)
_SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?" + _FROM_LINE.encode())
_MAILBOX_START = re.compile(rf"\s*{_FROM_LINE}\n[\w-]+:", re.MULTILINE)
_ARCHIVED_SENDER = re.compile(r"(\S+) at (\S+) \((.*)\)")  # Mailman's archives obfuscate addresses this way
_MAX_MAIL_BYTES = 100 << 20
_MESSAGE_ID = re.compile(r"<[^<>\s]+>")
_HIDDEN_ELEMENT = re.compile(r"gmail_quote|gmail_signature|moz-signature|moz-cite-prefix|yahoo_quoted|protonmail_quote")
_QUOTATION_START = re.compile(r"divRplyFwdMsg|appendonsend|moz-forward-container")  # hides the rest of the mail


class _VisibleTextParser(HTMLParser):
    """Collects the text outside quotations, signatures and non-rendered elements."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self.hidden_tag, self.hidden_depth = "", 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        names = " ".join(value or "" for name, value in attrs if name in ("class", "id"))
        has_hidden_class = _HIDDEN_ELEMENT.search(names)
        if _QUOTATION_START.search(names):
            self.hidden_tag, self.hidden_depth = "", 1
        elif self.hidden_depth:
            self.hidden_depth += tag == self.hidden_tag
        elif tag in ("blockquote", "style", "script", "head") or (has_hidden_class and tag != "br"):
            self.hidden_tag, self.hidden_depth = tag, 1
        elif tag in ("br", "p", "div", "li", "tr"):
            self.parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        self.hidden_depth -= bool(self.hidden_depth) and tag == self.hidden_tag

    def handle_data(self, data: str) -> None:
        if not self.hidden_depth:
            self.parts.append(re.sub(r"\s+", " ", data))


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for line_number, raw_mail in _iter_raw_mails(source):
        try:
            yield _parse_mail(raw_mail, source)
        except (LookupError, ValueError, AttributeError) as error:  # an unknown character set, or a malformed header
            source.record_error(line_number, error)


def _iter_raw_mails(source: SourceFile) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and bytes of each mail, truncated after `_MAX_MAIL_BYTES`."""
    start_line, data = 0, bytearray()
    with open_bytes(source.path) as stream:
        for line_number, line in enumerate(iter_byte_lines(stream, source), 1):
            if _SEPARATOR.match(line):
                if start_line:
                    yield start_line, bytes(data)
                start_line, data = line_number, bytearray()
            elif len(data) <= _MAX_MAIL_BYTES:
                data += line[1:] if line.startswith(b">") and line.lstrip(b">").startswith(b"From ") else line
    if not start_line:
        raise source.create_input_error(1, "no 'From ' line starts a mail. Pass the mailbox as it was exported.")
    yield start_line, bytes(data)


def _parse_mail(raw_mail: bytes, source: SourceFile) -> Message:
    if len(raw_mail) > _MAX_MAIL_BYTES:
        raise ValueError(f"the mail has over {_MAX_MAIL_BYTES:,} bytes")
    mail = email.message_from_bytes(raw_mail, policy=email.policy.default)
    headers = {name.lower(): str(value) for name, value in mail.raw_items()}
    if not headers:
        raise ValueError("the mail has no headers")
    ids, reply_ids, references = (
        _MESSAGE_ID.findall(headers.get(name, "")) for name in ("message-id", "in-reply-to", "references")
    )
    address_headers = [_normalize_header(headers[name]) for name in ("from", "to", "cc") if name in headers]
    addresses = email.utils.getaddresses(address_headers, strict=False)
    source.add_participants(_decode_name(name) for name, _ in addresses if name and "@" not in name)
    text = ""
    if body := mail.get_body(("plain", "html")):
        text = decode_payload(cast(bytes, body.get_payload(decode=True)), body.get_content_charset("utf-8"))
        if body.get_content_subtype() == "html":
            parser = _VisibleTextParser()
            parser.feed(text)
            parser.close()
            text = "".join(parser.parts)
        elif str(body.get_param("format")).lower() == "flowed":
            text = join_flowed_lines(text, deletes_space=str(body.get_param("delsp")).lower() == "yes")
    return Message(
        conversation_id="mail",
        speaker=_parse_sender(headers.get("from", "")),
        text=remove_quotations(text, str(mail["subject"] or "")),
        time=_parse_date(headers.get("date", "")),
        id=ids[0] if ids else None,
        parent_id=reply_ids[0] if reply_ids else references[-1] if references else None,
        is_in_timeline=False,
    )


def _normalize_header(header: str) -> str:
    return " ".join(header.encode(errors="surrogateescape").decode(errors="replace").split())  # may be raw UTF-8


def _decode_name(name: str) -> str:
    return str(email.policy.default.header_factory("comments", name)) if "=?" in name else name


def _parse_sender(header: str) -> str | None:
    header = _normalize_header(header)
    archived = _ARCHIVED_SENDER.fullmatch(header)
    name, address = (archived[3], f"{archived[1]}@{archived[2]}") if archived else email.utils.parseaddr(header)
    return _decode_name(name) or address or None


def _parse_date(header: str) -> float | None:
    try:
        return to_unix_time(email.utils.parsedate_to_datetime(header))
    except ValueError:
        return None


MBOX = Format(_MAILBOX_START.match, chain_files(_iter_messages))

"""The registry of formats, and the detection of exports among files, directories and zips."""

import fnmatch
import mimetypes
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tercet.corpus.encodings import is_binary_data
from tercet.corpus.files import Inputs, get_suffix, list_files, open_bytes, to_paths
from tercet.corpus.messages import Message
from tercet.corpus.readers import (
    assistants,
    chatgpt,
    claude,
    convokit,
    dialogpt,
    discord,
    google_chat,
    imessage,
    imessage_database,
    kakao,
    line,
    mail,
    messenger,
    prepared,
    reddit,
    slack,
    spreadsheets,
    table_files,
    teams,
    telegram,
    whatsapp,
)
from tercet.corpus.readers.binary_tables import is_binary_table, is_workbook
from tercet.corpus.readers.source import Format, ParseErrors, SourceFile
from tercet.corpus.readers.unknown_logs import is_chat_log, reject_html_export, reject_unknown_log
from tercet.errors import InputError, SettingError

# A file is read in the first format that matches it.
FORMATS: dict[str, Format] = {
    "chatgpt": chatgpt.CHATGPT,
    "claude": claude.CLAUDE,
    "teams": teams.TEAMS,
    "messenger": messenger.MESSENGER,
    "google-chat": google_chat.GOOGLE_CHAT,
    "turns": prepared.TURNS,
    "openai": assistants.OPENAI,
    "sharegpt": assistants.SHAREGPT,
    "alpaca": assistants.ALPACA,
    "prompts": assistants.PROMPTS,
    "convokit": convokit.CONVOKIT,
    "reddit": reddit.REDDIT,
    "discord": discord.DISCORD,
    "discord-csv": discord.DISCORD_CSV,
    "discord-package": discord.DISCORD_PACKAGE,
    "telegram": telegram.TELEGRAM,
    "slack": slack.SLACK,
    "mbox": mail.MBOX,
    "imessage": imessage.IMESSAGE,
    "line": line.LINE,
    "kakaotalk": kakao.KAKAOTALK,
    "csv": spreadsheets.CSV,
    "whatsapp": whatsapp.WHATSAPP,
    "dialogpt": dialogpt.DIALOGPT,
    "imessage-db": imessage_database.IMESSAGE_DATABASE,
    "parquet": table_files.PARQUET,
    "xlsx": table_files.XLSX,
}

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".mbox", "")
_BINARY_SUFFIXES = (".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".db")
_HTML_SUFFIXES = (".html", ".htm")
_HTML_PREFIX_BYTES = 1 << 20  # inline styles and images precede the messages
_BINARY_SIGNATURES = (b"PAR1\x15", b"PK\x03\x04", b"SQLite format 3\0")


@dataclass
class Exports:
    sources: dict[str, list[SourceFile]] = field(default_factory=dict)  # by format
    skipped: list[SourceFile] = field(default_factory=list)  # files of unknown format in directories and zips
    ignored: list[SourceFile] = field(default_factory=list)  # files that accompany an export, such as account data
    errors: ParseErrors = field(default_factory=ParseErrors)
    participants: set[str] = field(default_factory=set)  # names to mask; complete when the messages are read

    def iter_messages(self) -> Iterator[Message]:
        for name, sources in self.sources.items():
            yield from FORMATS[name].iter_messages(sources)


def find_exports(inputs: Inputs, format: str | None = None, encoding: str = "utf-8", strict: bool = True) -> Exports:
    """Detect the format of each file.

    If `strict`, an input that contains no export raises `InputError`. Otherwise only a chat log in an unknown dialect
    does, because the caller would read it as plain text. A chat app's HTML export always does.
    """
    if format is not None and format not in FORMATS:
        raise SettingError(f"--format must be one of {', '.join(FORMATS)}, not {format!r}.", "format")
    exports = Exports()
    unmatched: list[SourceFile] = []
    for input_path in to_paths(inputs):
        paths = [member for path in list_files(input_path) for member in _expand_zip(path)]
        is_single_file = paths == [input_path]
        sources = []
        for path in paths:
            source = SourceFile(path, encoding, exports.errors, participants=exports.participants)
            suffix = get_suffix(Path(path.name))
            if is_single_file or suffix in _HTML_SUFFIXES:
                with open_bytes(path) as stream:
                    reject_html_export(source, stream.read(_HTML_PREFIX_BYTES).decode(errors="replace"))
            # Without `strict`, the caller reads a file on disk as plain text whatever its suffix.
            if is_single_file or suffix in _TEXT_SUFFIXES + _BINARY_SUFFIXES or (not strict and isinstance(path, Path)):
                sources.append(source)
            elif not (strict or (mimetypes.guess_type(path.name)[0] or "").startswith(("image/", "audio/", "video/"))):
                unmatched.append(source)
        names = [_detect_format(source, format) for source in sources]
        if format and not any(names):
            names = [format if _can_force_format(source, format) else None for source in sources]
        if strict and not any(names):
            raise InputError(_explain_unknown_format(input_path, sources[0] if is_single_file else None, format))
        for source, name in zip(sources, names, strict=True):
            (exports.sources.setdefault(name, []) if name else unmatched).append(source)
    metadata_patterns = [f"*/{pattern}" for name in exports.sources for pattern in FORMATS[name].metadata_files]
    for source in unmatched:
        posix_path = "/" + str(source).replace("\\", "/").lower()
        if any(fnmatch.fnmatchcase(posix_path, pattern) for pattern in metadata_patterns):
            exports.ignored.append(source)
            continue
        exports.skipped.append(source)
        if not strict and isinstance(source.path, Path) and not _is_binary(source):
            reject_unknown_log(source, source.read_prefix())
    return exports


def match_format(prefix: str, format: str | None = None) -> str | None:
    """Return the name of the first format that matches a file's `prefix`. With `format`, test only that one."""
    return next((name for name in ([format] if format else FORMATS) if FORMATS[name].is_match(prefix)), None)


def _is_binary(source: SourceFile) -> bool:
    prefix = source.read_raw_prefix()
    return prefix.startswith(_BINARY_SIGNATURES) or is_binary_data(prefix)


def _detect_format(source: SourceFile, format: str | None) -> str | None:
    if _is_binary(source):
        predicates = {name: FORMATS[name].is_binary_match for name in ([format] if format else FORMATS)}
        return next((name for name, is_match in predicates.items() if is_match and is_match(source)), None)
    raw_prefix = source.read_raw_prefix().decode("latin-1").removeprefix("\xef\xbb\xbf")
    # Each mail declares its own encoding, so a mailbox cannot be decoded as one text.
    if format == "mbox" or mail.MBOX.is_match(raw_prefix):
        return match_format(raw_prefix, format)
    return match_format(source.read_prefix(), format)


def _can_force_format(source: SourceFile, format: str) -> bool:
    return _is_binary(source) == (FORMATS[format].is_binary_match is not None)


def _explain_unknown_format(input_path: Path, source: SourceFile | None, format: str | None) -> str:
    """Return the error message for an input without exports. `source` is `None` for a directory or a zip."""
    if format:
        return f"{input_path} is not in the format {format}. Omit --format."
    formats_tried = f"The formats tried are: {', '.join(FORMATS)}."
    header_hint = "A table needs a header, such as question,answer or speaker,text."
    if source and is_binary_table(source.path):
        return f"{input_path} has no columns of a chat. {header_hint} A column may also hold a list of `messages`."
    if source and _is_binary(source):
        return f"{input_path} is a binary file in no known format. {formats_tried} If it is an archive, extract it."
    if source and not source.read_prefix().strip():
        return f"{input_path} is empty. Pass a chat export."
    if source and is_chat_log(source.read_prefix()):
        header_hint = "Convert this chat log to a CSV with the columns time, speaker and text."
    return f"{input_path} is in no known format. {formats_tried} {header_hint} --format overrides the detection."


def _expand_zip(path: Path) -> list[Path | zipfile.Path]:
    """Return the members of `path` if it is a zip but not a workbook, and otherwise `path` itself."""
    with path.open("rb") as file:
        if file.read(4) not in (b"PK\x03\x04", b"PK\x05\x06") or is_workbook(path):
            return [path]
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise InputError(f"{path} is a truncated or corrupt zip. Copy or download it again.") from None
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} is encrypted with a password. Extract it, and pass the directory.")
    names = sorted(name for name in archive.namelist() if not name.endswith("/"))
    root = zipfile.Path(archive)
    return [root / name for name in names if not any(part.startswith((".", "__MACOSX")) for part in name.split("/"))]

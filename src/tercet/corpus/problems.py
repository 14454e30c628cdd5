"""Problems: records with a `prompt` and a `response`, from JSON or a table. No dialogue filter applies to them."""

import functools
import itertools
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from tercet.corpus.document_record import Document
from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings, create_masker
from tercet.errors import InputError
from tercet.privacy.labels import find_labels
from tercet.privacy.settings import MaskSettings
from tercet.progress import logger

if TYPE_CHECKING:
    from tercet.corpus.readers.source import SourceFile

type _Field = str | list[str] | int | float

_FIELD_NAMES = ("prompt", "response")
_SPACE_HINT = "To train a thinking model on documents or dialogues, pass --space."
_JSON_REMEDY = (
    f'Each record must be a JSON object with "prompt" and "response", as strings or lists of sentences. {_SPACE_HINT}'
)
# Stricter than the splitter for documents, which joins `A leads to B. B leads to C.` and `x is 3. y is 4.`
_SENTENCE_GAP = re.compile(r"""(?:(?<=[.!?])|(?<=[.!?]["'”’)]))\s+|(?<=[。！？])|\n""")
_ABBREVIATION_END = re.compile(r"(?<![\w.])(?:Mrs?|Ms|Dr|Prof|St|Mt|Fig|Eq|vs|approx|cf|e\.g|i\.e)\.\Z")
_LIST_MARKER = re.compile(r"\d{1,3}\.|[A-Z]\.")  # or an initial; it joins the next sentence, unless that is one too
_PERSONAL_QUESTION = re.compile(r"\bname\b|이름|성함|예금주|몇 ?[호동]|호수")  # cues that `find_labels` lacks
_MASKING_BATCH_SIZE = 5000


class Problem(msgspec.Struct, gc=False, omit_defaults=True):
    prompt: list[str]  # sentences
    response: list[str]
    task: str | None = None  # these two are set by `tercet think task`
    size: str | None = None


class _Record(msgspec.Struct, gc=False):
    prompt: _Field
    response: _Field | None = None
    completion: _Field | None = None  # another name of `response`
    task: object = None
    size: object = None

    def __post_init__(self) -> None:
        if self.response is None and self.completion is None:
            raise ValueError("Object missing required field `response`")


def split_prompt(texts: str | Sequence[str]) -> list[str]:
    """Split a text, or each of several, into sentences exactly as `read_problems` does."""
    if not isinstance(texts, str):
        return [sentence for text in texts for sentence in split_prompt(text)]
    lines = texts.replace(". ", ".\n").replace("? ", "?\n").split("\n")
    # A long line is never one sentence, and would stay in the cache.
    sentences = list(map(_get_complete_sentence, lines)) if max(map(len, lines)) <= SplitSettings.max_chars else [""]
    return sentences if all(sentences) else _split_text(texts)


@functools.lru_cache(maxsize=1 << 18)
def _get_complete_sentence(line: str) -> str:
    """Return `line` normalized, or "" if `_split_text` would split it or join it to the next line."""
    sentences = _split_text(line)
    return sentences[0] if len(sentences) == 1 and not _is_incomplete(sentences[0]) else ""


def _is_incomplete(sentence: str) -> bool:
    return bool(_ABBREVIATION_END.search(sentence[-16:]) or _LIST_MARKER.fullmatch(sentence))


def _split_text(text: str) -> list[str]:
    sentences: list[str] = []
    for part in _SENTENCE_GAP.split(unicodedata.normalize("NFC", text)):
        if sentence := " ".join(part.split()):
            is_continuation = sentences and _is_incomplete(sentences[-1]) and not _LIST_MARKER.fullmatch(sentence)
            sentences.append(f"{sentences.pop()} {sentence}" if is_continuation else sentence)
    if any(len(sentence) > SplitSettings.max_chars for sentence in sentences):
        sentences = split_document(Document(sentences=sentences), SplitSettings())
    return list(map(sys.intern, sentences))


def has_problem_fields(path: Path, encoding: str = "utf-8") -> bool:
    """Return whether the regular file `path` starts with records that have a prompt and a response."""
    from tercet.corpus import tables  # these import every reader
    from tercet.corpus.input_files import InputFile, iter_sheets
    from tercet.corpus.readers.records import has_keys
    from tercet.corpus.readers.source import SourceFile

    try:
        file = InputFile(path, encoding, chunk_size=1 << 16)
    except InputError:  # a binary export, such as a zip
        return False
    if file.is_json:
        is_document = has_keys(file.prefix, "text|sentences|turns|messages")
        return has_keys(file.prefix, "prompt", "response|completion") and not is_document
    return file.is_table and any(
        tables.find_header(tables.peek_header_lines(lines)[0], set(_FIELD_NAMES).issubset)
        for _, lines in iter_sheets(SourceFile(path, encoding))
    )


def read_problems(inputs: Inputs, settings: MaskSettings) -> list[Problem]:
    """Return the problems in `inputs`, masked as `settings` specify. `settings.encoding` applies if it exists."""
    from tercet.corpus.input_files import InputFile  # imports every reader

    files, problems, record_count = list_files(inputs), [], 0
    for path in files:
        file = InputFile(path, getattr(settings, "encoding", "utf-8"), chunk_size=1 << 16)
        with file.open_source() as source:
            for record in _iter_json_records(source) if file.is_json else _iter_table_records(source):
                record_count += 1
                response = record.completion if record.response is None else record.response
                problem = Problem(_split_field(record.prompt), _split_field(response))
                if problem.prompt and problem.response:
                    problem.task, problem.size = _format_tag(record.task), _format_tag(record.size)
                    problems.append(problem)
    if not problems:
        raise InputError(f"No record in {describe_files(files)} has both a prompt and a response. {_SPACE_HINT}")
    if record_count > len(problems):
        logger.warning(f"Skipped the records whose prompt or response is empty: {record_count - len(problems):,}.")
    if settings.masking:
        _mask_problems(problems, settings)
    return problems


def _split_field(value: _Field | None) -> list[str]:
    return split_prompt(value if isinstance(value, list) else str(value))


def _format_tag(value: object) -> str | None:
    return None if value is None or value == "" else sys.intern(str(value).strip())


def _iter_json_records(source: "SourceFile") -> Iterator[_Record]:
    from tercet.corpus.readers.records import iter_records
    from tercet.corpus.valid_records import iter_valid_records

    return iter_valid_records((record for _, record in iter_records(source, _Record)), source.errors, _JSON_REMEDY)


def _iter_table_records(source: "SourceFile") -> Iterator[_Record]:
    from tercet.corpus.table_rows import iter_tables

    for columns, rows in iter_tables(source, _FIELD_NAMES, f"Pass JSON or a table with these fields. {_SPACE_HINT}"):
        indices = {name: columns.index(name) for name in (*_FIELD_NAMES, "task", "size") if name in columns}
        yield from (_Record(**{name: cells[index] for name, index in indices.items()}) for cells in rows)


def _mask_problems(problems: list[Problem], settings: MaskSettings) -> None:
    """Mask each distinct sentence once. Where a sentence announces a value, also mask the problem as a dialogue."""
    masker, counts = create_masker(settings), Counter[str]()
    sentences = set(itertools.chain.from_iterable(problem.prompt + problem.response for problem in problems))
    cues, replacements = set(filter(_has_cue, sentences)), dict[str, str]()
    for batch in itertools.batched(sorted(sentences), _MASKING_BATCH_SIZE):
        replacements |= {
            old: new for old, new in zip(batch, masker.mask_texts(batch, counts), strict=True) if old != new
        }
    cued_problems = [p for p in problems if not cues.isdisjoint(p.prompt + p.response)] if cues else []
    for group in itertools.batched(cued_problems, _MASKING_BATCH_SIZE):
        dialogues = [["\n".join(problem.prompt), "\n".join(problem.response)] for problem in group]
        for problem, turns in zip(group, masker.mask_dialogues(dialogues, counts), strict=True):
            problem.prompt, problem.response = map(split_prompt, turns)
    for problem in problems if replacements else ():
        problem.prompt = list(map(replacements.get, problem.prompt, problem.prompt))
        problem.response = list(map(replacements.get, problem.response, problem.response))
    if counts:
        rules = ",".join(sorted(counts))
        logger.warning(f"Masked personal data ({rules}). If the problems need these values, pass --no-masking.")


def _has_cue(sentence: str) -> bool:
    return bool(find_labels(sentence.lower(), not sentence.isascii()) or _PERSONAL_QUESTION.search(sentence.lower()))

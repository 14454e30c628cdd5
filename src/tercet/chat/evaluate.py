"""Reference-based scores of replies: those in a file, or a model's own under each decoding method."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import msgspec

from tercet.chat.reply_model import ReplyModel
from tercet.chat.settings import DECODING_METHODS
from tercet.corpus.files import copy_pipes_to_files, iter_text, list_files
from tercet.corpus.readers.records import iter_records
from tercet.corpus.readers.source import SourceFile
from tercet.corpus.sampling import iter_spaced_indices, sample_reservoir
from tercet.errors import InputError
from tercet.keywords.chat import ReplyKeywords
from tercet.metrics.dialogue import ReplyScores, score_replies
from tercet.metrics.ngrams import is_parroting
from tercet.progress import track_progress
from tercet.storage import PathLike

_RESERVOIR_SIZE = 20_000  # cases held in memory, from which `limit` are selected
_TOKEN = re.compile(r"\d+(?:[.,:]\d+)+|\w+(?:['-]\w+)*|\S")
_CLITIC = re.compile(r"(?<=\w)(n't|'(?:s|m|d|re|ve|ll))\b")
_BATCH_SIZE = 32


class EvaluationCase(msgspec.Struct):
    """A history and its reference replies. If only `turns` is present, the last turn is the reference."""

    context: list[str] | str = []
    references: list[str] = []
    turns: list[str] = []

    def __post_init__(self) -> None:
        if self.turns and not self.references:
            self.context, self.references = self.turns[:-1], self.turns[-1:]
        if isinstance(self.context, str):
            self.context = [self.context]
        self.references = [reference for reference in self.references if reference.strip()]
        if not self.context or not self.references:
            raise ValueError("the record has no context or no reference")


class EvaluationResult(msgspec.Struct):
    scores: ReplyScores
    parroting: float  # fraction of the replies that copy over half their bigrams from the previous turn
    replies: list[str]


def score_files(replies: PathLike, references: Sequence[PathLike], encoding: str = "utf-8") -> ReplyScores:
    """Score line n of the file `replies` against line n of each file in `references`, omitting blank references."""
    files = [replies, *references]
    columns = [[line.strip() for line in iter_text(list_files(file)[0], encoding)] for file in files]
    line_count = max((number for lines in columns for number, line in enumerate(lines, 1) if line), default=0)
    if not any(columns[0]):
        raise InputError(f"{replies} is empty. It must have one reply per line.")
    for file, lines in zip(files, columns, strict=True):
        if len(lines) < line_count:
            raise InputError(
                f"{file} has {len(lines):,} lines and another file has {line_count:,}. They must match line by line."
            )
    rows = list(zip(*columns, strict=False))  # each is a reply, then its references
    for line_number, row in enumerate(rows, 1):
        if row[0] and not any(row[1:]):
            raise InputError(f"{references[0]}, line {line_number}: the reply has no reference. Add one.")
    rows = list(filter(any, rows))
    return score_replies([row[0] for row in rows], [list(filter(None, row[1:])) for row in rows])


def read_cases(file: PathLike, encoding: str = "utf-8", limit: int | None = None) -> list[EvaluationCase]:
    """Return the cases in `file`, or `limit` of them that are evenly spaced over it."""
    with copy_pipes_to_files(list_files(file)[:1]) as [path]:
        source = SourceFile(path, encoding)
        all_cases = (case for _, case in iter_records(source, EvaluationCase))
        cases = sample_reservoir(all_cases, max(limit, _RESERVOIR_SIZE))[0] if limit else list(all_cases)
    if source.errors.count or not cases:
        problem = source.errors.examples[0] if source.errors.count else f"{file} is empty"
        raise InputError(f'{problem}. Each line must be like {{"context": ["Hi"], "references": ["Hello"]}}.')
    return [cases[index] for index in iter_spaced_indices(len(cases), limit or len(cases))]


def normalize_for_scoring(text: str) -> str:
    """Lower-case a reply or reference, with spaces around punctuation and before clitics: `i do n't , it 's`."""
    return _CLITIC.sub(r" \1", " ".join(_TOKEN.findall(detokenize_text(text.lower().replace("’", "'")))))


def detokenize_text(text: str) -> str:
    """Remove the spaces that a pre-tokenized corpus has before punctuation and clitics."""
    text = re.sub(r"(?<=\w) ['’] ?(?=(?:s|t|m|d|re|ve|ll)\b)", "'", text)
    return re.sub(r" (?=n't\b|[,.?!;:%](?: |$))", "", text)


def disable_memory(model: ReplyModel[Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return reply `options` under which `model` does not search its memory, which may hold the references."""
    return dict(options) if getattr(model, "memory", None) is None else {"memory": False, **options}


def evaluate_chat(
    model: ReplyModel[Any],
    cases: Sequence[EvaluationCase],
    decoding_methods: Sequence[str] = DECODING_METHODS,
    **options: Unpack[ReplyKeywords],
) -> dict[str, EvaluationResult]:
    """Return a result per method. If every case has several references, the first is held out and scored as `human`."""
    histories = [list(map(detokenize_text, case.context)) for case in cases]
    held_out_count = int(all(len(case.references) > 1 for case in cases))
    references = [list(map(normalize_for_scoring, case.references[held_out_count:])) for case in cases]
    replies_by_method = {"human": [detokenize_text(case.references[0]) for case in cases]} if held_out_count else {}
    for method in decoding_methods:
        settings = model.parse_reply_options(disable_memory(model, {**options, "decode": method}))
        replies_by_method[method] = []
        with track_progress(method) as report_progress:
            for start in range(0, len(cases), _BATCH_SIZE):
                batch = model.generate_replies(histories[start : start + _BATCH_SIZE], settings.seed + start, settings)
                replies_by_method[method] += [reply.text for reply in batch]
                report_progress(len(replies_by_method[method]) / len(cases))
    return {
        method: EvaluationResult(
            score_replies(list(map(normalize_for_scoring, replies)), references),
            sum(is_parroting(reply, turns[-1]) for reply, turns in zip(replies, histories, strict=True)) / len(cases),
            replies,
        )
        for method, replies in replies_by_method.items()
    }

"""DialoGPT's TSV: `1.0 turn one EOS 0.0 turn two<TAB>1.0 reply`. The weights are optional, and 0.0 is context only."""

import re
from collections.abc import Iterator

from tercet.corpus.messages import Message
from tercet.corpus.readers.source import Format, SourceFile, chain_files

_WEIGHTED_TURN = re.compile(r"([01]\.\d+)(?: (.*))?")
_WEIGHT_AND_TEXT = re.compile(r"[01]\.\d+ \S")


def _iter_messages(source: SourceFile) -> Iterator[Message]:
    for line_number, line in enumerate(source.iter_lines(), 1):
        cells = line.strip().split("\t")
        if len(cells) != 2:
            if line.strip():
                source.record_error(line_number, "expected the history, one tab, and the reply")
            continue
        conversation_id = source.create_conversation_id(line_number)
        turns = [turn.strip() for cell in cells for turn in cell.split(" EOS ")]
        matches = [match for turn in turns if (match := _WEIGHTED_TURN.fullmatch(turn))]
        if len(matches) == len(turns):
            yield from (Message(conversation_id, None, m[2] or "", is_trained=float(m[1]) > 0) for m in matches)
        else:
            yield from (Message(conversation_id, None, turn) for turn in turns)


def _is_dialogpt_tsv(prefix: str) -> bool:
    """Require two cells in most lines, and weights or several turns in 20% of those: one `Canon EOS` is not enough."""
    rows = [line.strip().split("\t") for line in prefix.split("\n") if line.strip()]
    pairs = [row for row in rows if len(row) == 2]
    marked_count = sum(" EOS " in row[0] or all(map(_WEIGHT_AND_TEXT.match, row)) for row in pairs)
    return 2 * len(pairs) > len(rows) and 5 * marked_count > len(pairs)


DIALOGPT = Format(_is_dialogpt_tsv, chain_files(_iter_messages))

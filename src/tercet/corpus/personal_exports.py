"""Personal exports: chats between people, in which `--speaker` selects one, as opposed to dumps and datasets."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

from tercet.corpus.files import Inputs, list_files
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.report import limit_speaker_counts
from tercet.corpus.speaker_labels import is_person

_DATASET_FORMATS = {
    "reddit",
    "convokit",
    "dialogpt",
    "turns",
    "openai",
    "sharegpt",
    "alpaca",
    "prompts",
    "chatgpt",
    "claude",
}


def is_personal_export(formats: Iterable[str], speakers: Iterable[str]) -> bool:
    return not _DATASET_FORMATS.issuperset(formats) and sum(map(is_person, speakers)) > 1


def count_speaker_messages(inputs: Inputs, format: str | None = None, encoding: str = "utf-8") -> Counter[str]:
    """Return the message count of each display name, or nothing if `inputs` have no personal export.

    This reads the exports once more, so it also returns nothing for a pipe.
    """
    counts = Counter[str]()
    if not all(path.is_file() for path in list_files(inputs)):
        return counts
    exports = find_exports(inputs, format, encoding)
    sources = {name: files for name, files in exports.sources.items() if name not in _DATASET_FORMATS}
    for message in dataclasses.replace(exports, sources=sources).iter_messages():
        if message.speaker and message.text.strip():
            counts[message.speaker] += 1
            counts = limit_speaker_counts(counts)
    return counts if is_personal_export(sources, counts) else Counter()

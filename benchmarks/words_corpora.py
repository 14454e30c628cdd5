"""The corpora of the word vector benchmarks, as plain text files, which are gensim's fastest input."""

import re

from benchmarks.harness import SCRATCH_DIRECTORY
from tercet.corpus.documents import iter_documents
from tercet.corpus.files import iter_text

_WRAP_PATTERN = re.compile(r".{1,4999}(?: |$)")  # gensim's `corpus_file` mode skips most of a very long line
_MIXED_FILES = ("stories/train.jsonl.gz", "dialogue/train.jsonl.gz", "words/wiki-prose.txt.gz", "korean/kowiki.txt.gz")


def prepare_corpus(data_directory, name):
    """Write the corpus `name` unless it exists, and return its path.

    The kernel was tuned on `wiki`. `mixed` contains stories, dialogues, chats, prose and Korean.
    """
    path = SCRATCH_DIRECTORY / f"{name}.txt"
    if not path.exists():
        lines = iter_text(data_directory / "words/wiki.txt.xz") if name == "wiki" else _iter_mixed_lines(data_directory)
        path.write_text("".join(chunk + "\n" for line in lines for chunk in _WRAP_PATTERN.findall(line)), "utf-8")
    return path


def _iter_mixed_lines(data_directory):
    import chitchat_dataset

    documents = iter_documents([data_directory / name for name in _MIXED_FILES])
    texts = [" ".join(document.parts) for document in documents]
    texts += [" ".join(chat) for chat in chitchat_dataset.ConversationDataset()]
    return (" ".join(re.findall(r"[^\W_]+", line.lower())) for text in texts for line in text.split("\n"))

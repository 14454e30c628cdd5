"""The context of a plan: its preceding sentences, with `TURN_SEPARATOR` after each turn of a dialogue."""

from collections.abc import Sequence

from tercet.concepts.space.model import ConceptSpace
from tercet.concepts.space.prompts import TURN_SEPARATOR


def split_text(space: ConceptSpace, text: str) -> list[str]:
    """Return the sentences of `text`, with each one short enough for `space` to encode."""
    return space.embedder.split_long_sentences(space.sentences(text))


def build_context_lines(turns: Sequence[Sequence[str]], is_dialogue: bool) -> list[str]:
    """Concatenate the sentences of `turns`. In a dialogue, `TURN_SEPARATOR` follows each non-empty turn."""
    separators = [TURN_SEPARATOR] if is_dialogue else []
    return [line for turn in turns if turn for line in [*turn, *separators]]


def truncate_context(lines: list[str], max_sentences: int) -> list[tuple[str, int]]:
    """Return the last `max_sentences` sentences of `lines`, each with the number of turns that have ended since."""
    sentences: list[tuple[str, int]] = []
    turns_ago = 0
    for line in reversed(lines):
        if line == TURN_SEPARATOR:
            turns_ago += 1
        elif len(sentences) < max_sentences:
            sentences.append((line, turns_ago))
    return sentences[::-1]

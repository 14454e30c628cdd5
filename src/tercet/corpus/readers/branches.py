"""The current branch of a conversation with an assistant, in which each edit or regeneration starts a branch."""

from collections.abc import Iterable, Iterator, Mapping

from tercet.corpus.messages import Message


def trace_branch(parents: Mapping[str, str | None], leaf: str | None) -> list[str]:
    """Return the ids from the root to `leaf`. A cycle or an unknown parent ends the branch."""
    branch: dict[str, None] = {}
    while leaf is not None and leaf in parents and leaf not in branch:
        branch[leaf], leaf = None, parents[leaf]
    return list(reversed(branch))


def iter_branch_messages(
    conversation_id: str, turns: Iterable[tuple[str, str, str | None, float | None]]
) -> Iterator[Message]:
    """Link `turns` of id, speaker, text and time, omitting those whose text is `None`.

    Explicit links keep a conversation complete across any interval, and merge the branches of two exports.
    """
    parent_id = None
    for message_id, speaker, text, time in turns:
        if text is not None:
            yield Message(
                conversation_id, speaker, text, time, message_id, parent_id, is_in_timeline=False, is_ordered=True
            )
            parent_id = message_id

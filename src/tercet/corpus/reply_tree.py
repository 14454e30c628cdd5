"""Reply trees: linking each message to its parent, and listing the paths from each root to each leaf.

A node is the index of a message.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

from tercet.corpus.messages import Message

_NO_PARENT = -1
_MAX_SKIPPED_MESSAGES = 20  # consecutive removed messages that a path may skip


def link_messages(conversations: Iterable[list[Message]], session_gap: float) -> tuple[list[Message], list[int]]:
    """Return the distinct messages that have a parent or a reply, and the parent of each. There are no cycles.

    In a timeline, a message without `parent_id` replies to the previous one with text, within `session_gap` seconds.
    """
    messages: list[Message] = []
    parents: list[int] = []
    for conversation in conversations:
        if len(conversation) > 1:
            conversation = _normalize_conversation(conversation)
            nodes_by_id = {message.id: node for node, message in enumerate(conversation, len(messages))}
            nodes_by_id[None] = _NO_PARENT
            messages += conversation
            parents += [nodes_by_id.get(message.parent_id, _NO_PARENT) for message in conversation]
    _link_timelines(messages, parents, session_gap)
    _break_cycles(parents)
    parent_nodes = set(parents)
    linked = [node for node, parent in enumerate(parents) if parent != _NO_PARENT or node in parent_nodes]
    new_nodes = dict(zip(linked, itertools.count())) | {_NO_PARENT: _NO_PARENT}
    return [messages[node] for node in linked], [new_nodes[parents[node]] for node in linked]


def _normalize_conversation(messages: list[Message]) -> list[Message]:
    """Sort by time if possible, and remove duplicate ids, since exports may overlap and come in any order."""
    is_sortable = all([m.id is not None and m.time is not None for m in messages])  # noqa: C419 (faster)
    if is_sortable and not messages[0].is_ordered:
        messages.sort(key=operator.attrgetter("time"))
    distinct: dict[object, Message] = {}
    for message in messages:
        key = message.sequence_number if message.id is None else message.id
        if key not in distinct or not distinct[key].text:
            distinct[key] = message
    return list(distinct.values())


def _link_timelines(messages: list[Message], parents: list[int], session_gap: float) -> None:
    conversation_id, previous_node, previous_time = None, _NO_PARENT, None
    for node, message in enumerate(messages):
        if not message.is_in_timeline:
            continue
        if message.conversation_id != conversation_id:
            conversation_id, previous_node, previous_time = message.conversation_id, _NO_PARENT, None
        if message.time is not None:
            if previous_time is not None and abs(message.time - previous_time) > session_gap:
                previous_node = _NO_PARENT
            previous_time = message.time
        if message.parent_id is None:
            parents[node] = previous_node
        if message.text:
            previous_node = node


def _break_cycles(parents: list[int]) -> None:
    """Make the earliest message of each cycle a root. Every cycle has a message that replies to a later one."""
    visited_from: dict[int, int] = {}
    for start in [node for node, parent in enumerate(parents) if parent >= node]:
        node = start
        while node != _NO_PARENT and node not in visited_from:
            visited_from[node], node = start, parents[node]
        if visited_from.get(node) == start:
            cycle = [node]
            while parents[cycle[-1]] != node:
                cycle.append(parents[cycle[-1]])
            parents[min(cycle)] = _NO_PARENT


def iter_paths(
    messages: Sequence[Message], parents: Sequence[int], is_retained: Sequence[bool], max_shared: int
) -> Iterator[tuple[int, list[int]]]:
    """Yield each root-to-leaf path of two or more retained messages, preceded by the root of its unfiltered tree.

    A path repeats at most `max_shared` messages of earlier paths, so the output size is linear in the input size.
    """
    children: dict[int, list[int]] = {}
    for node in itertools.compress(itertools.count(), is_retained):
        parent = parents[node]
        if parent != _NO_PARENT and not is_retained[parent]:
            parent = _find_retained_ancestor(messages, parents, is_retained, node)
        children.setdefault(parent, []).append(node)
    root_cache: dict[int, int] = {}
    for root, start in sorted(
        (_find_root(parents, node, root_cache), node) for node in children.get(_NO_PARENT, ()) if node in children
    ):
        stack, path, shared_length = [(start, 0)], list[int](), 0
        while stack:
            node, depth = stack.pop()
            path[depth:] = [node]
            shared_length = min(shared_length, depth)
            if node in children:
                stack += [(child, depth + 1) for child in reversed(children[node])]
            else:
                yield root, path[max(0, shared_length - max_shared) :]
                shared_length = len(path)


def _find_retained_ancestor(
    messages: Sequence[Message], parents: Sequence[int], is_retained: Sequence[bool], node: int
) -> int:
    """Return the new parent of `node`. A removed message splits the path, unless another one of its turn remains."""
    ancestor = parents[node]
    skipped_speakers: set[str | None] = set()
    for _ in range(_MAX_SKIPPED_MESSAGES):
        if ancestor == _NO_PARENT or not messages[ancestor].text or messages[ancestor].speaker is None:
            break
        if is_retained[ancestor]:
            return ancestor if skipped_speakers <= {messages[ancestor].speaker, messages[node].speaker} else _NO_PARENT
        skipped_speakers.add(messages[ancestor].speaker)
        ancestor = parents[ancestor]
    return _NO_PARENT


def _find_root(parents: Sequence[int], node: int, cache: dict[int, int]) -> int:
    visited = []
    while parents[node] != _NO_PARENT and node not in cache:
        visited.append(node)
        node = parents[node]
    root = cache.get(node, node)
    cache.update(dict.fromkeys(visited, root))
    return root

"""Assembly of dialogues from conversations: link the messages, filter and mask them, and traverse the reply trees."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.filters import FILTERS, MAX_WORDS, FilterContext, select_filters
from tercet.corpus.messages import Message
from tercet.corpus.reply_tree import iter_paths, link_messages
from tercet.corpus.report import RemovalSummary
from tercet.corpus.settings import ExportSettings, create_masker
from tercet.corpus.speaker_labels import SpeakerSelection, is_person
from tercet.privacy.masking import NO_PARENT, Masker
from tercet.text.word_hashing import scan_texts

_FILTER_BATCH_SIZE = 2048  # messages
_MAX_EXAMPLES = 3  # per filter
_MAX_TIME = 253_402_300_800  # the start of the year 10000
_MAX_SHARED_MESSAGES = 50  # that a path repeats from earlier paths
_VIOLATION_BITS = {name: 1 << index for index, name in enumerate(FILTERS["standard"])}


class _Path(NamedTuple):
    turns: list[list[int]]  # the nodes of each turn
    weights: list[float] | None
    thread: int | str | None


class DialogueBatch:
    """The dialogues of `conversations`, and what was removed and masked.

    Their threads are not yet numbered, and their speakers are still display names.
    With `include_monologues`, the retained messages that are on no path follow as dialogues with a turn per message.
    With `include_unanswered`, those of them that are training targets are `unanswered`, as dialogues of one turn.
    """

    def __init__(
        self,
        conversations: list[list[Message]],
        settings: ExportSettings,
        context: FilterContext,
        masker: Masker | None = None,
        include_monologues: bool = False,
        include_unanswered: bool = False,
    ) -> None:
        self.settings = settings
        self.removals = {name: RemovalSummary() for name in select_filters(settings)}
        self.masked_counts = Counter[str]()
        messages, parents = link_messages(conversations, 60 * settings.session_gap)
        if include_monologues or include_unanswered:
            messages += _find_unlinked_messages(conversations, messages)
            parents += [NO_PARENT] * (len(messages) - len(parents))
        masker = masker or create_masker(settings, {message.speaker for message in messages if message.speaker})
        violations: list[int] = []  # per message, as `_VIOLATION_BITS`
        token_counts: list[int] = []
        for batch in itertools.batched(messages, _FILTER_BATCH_SIZE):
            self._filter_messages(batch, context, violations, token_counts)
        removed_turns = [(bits, [node]) for node, bits in enumerate(violations) if bits and settings.filters != "paper"]
        paths = list(self._iter_paths(messages, parents, violations, token_counts, removed_turns))
        unanswered_paths: list[_Path] = []
        if include_monologues or include_unanswered:
            nodes = {node for node, count in enumerate(token_counts) if count and not violations[node]}
            nodes.difference_update(node for path in paths for turn in path.turns for node in turn)
            unused_nodes = sorted(node for node in nodes if messages[node].is_trained)
            if include_monologues:
                paths += _chain_messages(unused_nodes, messages, parents)
            else:
                unanswered_paths = self._list_single_turns(unused_nodes, messages, parents)
        dialogue_count, paths = len(paths), paths + unanswered_paths
        self._record_removals(removed_turns, _TurnTable(messages, parents), masker, context)
        table = _TurnTable(messages, parents)
        turn_indices = [table.add_turns(path.turns) for path in paths]
        texts = masker.mask_texts(table.texts, self.masked_counts, table.parents)
        dates = _format_dates([message.time if message.is_dated else None for message in messages])
        dialogues = []
        for path, indices in zip(paths, turn_indices, strict=True):
            speakers = [messages[turn[0]].speaker or "" for turn in path.turns]
            turn_dates = [dates[turn[0]] for turn in path.turns]
            dialogue = Dialogue([texts[index] for index in indices], path.weights, path.thread)
            dialogue.speakers = speakers if any(speakers) else None
            dialogue.dates = turn_dates if any(turn_dates) else None
            dialogues.append(dialogue)
        self.dialogues, self.unanswered = dialogues[:dialogue_count], dialogues[dialogue_count:]

    def _list_single_turns(self, nodes: list[int], messages: list[Message], parents: list[int]) -> list[_Path]:
        """Return a path of one turn for each run of `nodes` by a selected speaker."""
        speakers = SpeakerSelection(self.settings.speaker_names).select_speakers(m.speaker for m in messages)
        chains = _chain_messages([node for node in nodes if messages[node].speaker in speakers], messages, parents)
        return [
            _Path([list(turn)], None, None)
            for chain in chains
            for _, turn in itertools.groupby(itertools.chain(*chain.turns), lambda node: messages[node].speaker)
        ]

    def _filter_messages(
        self, messages: Sequence[Message], context: FilterContext, violations: list[int], token_counts: list[int]
    ) -> None:
        """Append the values of `messages` to `violations` and `token_counts`."""
        batch = scan_texts([message.text for message in messages])
        bits = np.zeros(len(messages), int)
        for name, is_rejected in select_filters(self.settings).items():
            bits |= (is_rejected(batch, context) & (batch.token_counts > 0)) * _VIOLATION_BITS[name]
        violations += bits.tolist()
        token_counts += batch.token_counts.tolist()

    def _record_removals(
        self, removed_turns: list[tuple[int, list[int]]], table: "_TurnTable", masker: Masker, context: FilterContext
    ) -> None:
        """Attribute each removal to the first filter that was violated. Only the reported examples are masked."""
        turns_by_filter: dict[str, list[list[int]]] = {name: [] for name in self.removals}
        for violation_bits, turn in removed_turns:
            turns_by_filter[next(name for name, bit in _VIOLATION_BITS.items() if violation_bits & bit)].append(turn)
        examples = [
            (name, table.add_turns([turn])[0])
            for name, turns in turns_by_filter.items()
            for turn in turns[: max(0, _MAX_EXAMPLES - context.example_counts[name])]
        ]
        texts = masker.mask_texts(table.texts, parents=table.parents)
        for name, index in examples:
            self.removals[name].add_text(texts[index])
        for name, turns in turns_by_filter.items():
            self.removals[name].count = len(turns)
            context.example_counts[name] += len(turns)

    def _iter_paths(
        self,
        messages: list[Message],
        parents: list[int],
        violations: list[int],
        token_counts: list[int],
        removed_turns: list[tuple[int, list[int]]],
    ) -> Iterator[_Path]:
        """Yield the retained paths. Append the violations and last turn of each other one to `removed_turns`."""
        uses_paper_filters = self.settings.filters == "paper"
        enabled_bits = sum(_VIOLATION_BITS[name] for name in self.removals)
        speakers = SpeakerSelection(self.settings.speaker_names).select_speakers(m.speaker for m in messages)
        is_retained = [
            count > 0 and (uses_paper_filters or not bits) for count, bits in zip(token_counts, violations, strict=True)
        ]
        # Cleared once a dialogue contains the message, so that a turn on several paths is trained on once.
        is_target = [message.is_trained and message.speaker in speakers for message in messages]
        # A speaker's consecutive messages form one turn. A message of an unknown speaker is a turn by itself.
        turn_keys = [index if message.speaker is None else message.speaker for index, message in enumerate(messages)]
        all_turns = (
            (root, [list(nodes) for _, nodes in itertools.groupby(path, turn_keys.__getitem__)])
            for root, path in iter_paths(messages, parents, is_retained, _MAX_SHARED_MESSAGES)
        )
        for root, turns in _split_long_chats(all_turns, messages, token_counts) if uses_paper_filters else all_turns:
            while turns and not is_target[turns[-1][-1]]:
                turns.pop()
            if len(turns) < 2:
                continue
            weights: list[float] = [int(is_target[turn[-1]]) for turn in turns]
            if uses_paper_filters:
                turn_bits = [_combine_message_violations([violations[node] for node in turn]) for turn in turns]
                token_count = sum(token_counts[node] for turn in turns for node in turn)
                if path_bits := _combine_turn_violations(turn_bits, token_count) & enabled_bits:
                    removed_turns.append((path_bits, turns[-1]))
                    continue
                weights[1:] = [weight * (not bits) for weight, bits in zip(weights[1:], turn_bits[1:], strict=True)]
            for turn in turns:
                is_target[turn[-1]] = False
            thread = messages[root].thread or messages[root].sequence_number
            yield _Path(turns, None if all(weights) else weights, thread)


def _split_long_chats(
    paths: Iterable[tuple[int, list[list[int]]]], messages: list[Message], token_counts: list[int]
) -> Iterator[tuple[int, list[list[int]]]]:
    """Split a chat's session into parts within `MAX_WORDS`, which the paper's length filter would remove as a whole.

    Each part repeats the last turn of the previous one, as context.
    """
    for root, turns in paths:
        start = 0
        if messages[root].is_in_timeline and is_person(messages[root].speaker):
            offsets = [0, *itertools.accumulate(sum(token_counts[node] for node in turn) for turn in turns)]
            for index in range(len(turns)):
                if index - start > 1 and offsets[index + 1] - offsets[start] > MAX_WORDS:
                    yield root, turns[start:index]
                    start = index - 1
        yield root, turns[start:]


def _format_dates(times: list[float | None]) -> list[str]:
    """Return each Unix time in ISO 8601, or "" if it is unknown or out of range. Most exports have no time zone."""
    seconds = np.array(times, float)
    is_valid = (seconds > 0) & (seconds < _MAX_TIME)
    dates = np.datetime_as_string(np.where(is_valid, seconds, 0).astype(np.int64).astype("datetime64[s]"))
    return list(np.where(is_valid, dates, "").tolist())


def _find_unlinked_messages(conversations: list[list[Message]], linked_messages: list[Message]) -> list[Message]:
    """Return the distinct messages with text that `link_messages` omitted from `linked_messages`."""

    def get_key(message: Message) -> tuple[str, str | int]:
        return message.conversation_id, message.sequence_number if message.id is None else message.id

    linked_keys = set(map(get_key, linked_messages))
    messages = {get_key(message): message for message in itertools.chain(*conversations) if message.text}
    return [message for key, message in messages.items() if key not in linked_keys]


def _chain_messages(nodes: list[int], messages: list[Message], parents: list[int]) -> list[_Path]:
    """Return a path for each run of `nodes` in which a message replies to the previous one."""
    paths: list[_Path] = []
    for node in nodes:
        if not paths or paths[-1].turns[-1] != [parents[node]]:
            paths.append(_Path([], None, messages[node].thread or messages[node].sequence_number))
        paths[-1].turns.append([node])
    return paths


class _TurnTable:
    """The distinct turns of several paths, as the `texts` and `parents` of `Masker.mask_texts`."""

    def __init__(self, messages: list[Message], message_parents: list[int]) -> None:
        self._messages, self._message_parents = messages, message_parents
        self._indices: dict[tuple[int, int], int] = {}  # by first and last node
        self.texts: list[str] = []
        self.parents: list[int] = []

    def add_turns(self, turns: list[list[int]]) -> list[int]:
        """Add the turns of a path, and return their indices."""
        indices, index, previous_node = [], NO_PARENT, NO_PARENT
        for turn in turns:
            if (turn[0], turn[-1]) not in self._indices and self._message_parents[turn[0]] != previous_node:
                # A removed message can be the question whose answer must be masked.
                index = self._add_turn([self._message_parents[turn[0]]], index)
            index, previous_node = self._add_turn(turn, index), turn[-1]
            indices.append(index)
        return indices

    def _add_turn(self, nodes: list[int], parent: int) -> int:
        index = self._indices.setdefault((nodes[0], nodes[-1]), len(self.texts))
        if index == len(self.texts):
            self.texts.append("\n".join([self._messages[node].text for node in nodes]))
            self.parents.append(parent)
        return index


def _combine_message_violations(message_bits: list[int]) -> int:
    """Return a turn's violations: those of any of its messages, but `language` and `bland` only if all have them."""
    all_required_bits = _VIOLATION_BITS["language"] | _VIOLATION_BITS["bland"]
    any_bits = functools.reduce(operator.or_, message_bits)
    return any_bits & ~all_required_bits | functools.reduce(operator.and_, message_bits)


def _combine_turn_violations(turn_bits: list[int], token_count: int) -> int:
    """Return a path's violations as in the paper: those of its last turn, and `url` and `length` over all turns."""
    url_bit = functools.reduce(operator.or_, turn_bits) & _VIOLATION_BITS["url"]
    return turn_bits[-1] | url_bit | (token_count > MAX_WORDS) * _VIOLATION_BITS["length"]

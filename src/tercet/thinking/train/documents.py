"""Training data: documents and dialogues, split into passages to plan, each with its preceding context."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.concepts.space.splitting import Splitter
from tercet.concepts.train.predictor import is_prompt_majority
from tercet.corpus.document_record import Document
from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.errors import InputError
from tercet.privacy.recitation import RecitationGuard
from tercet.storage import Manifest
from tercet.training.dataset import ShardedDataset, count_texts, split_into_chunks
from tercet.training.run import TrainingRun

_EMPTY_PROMPT_PROBABILITY = 0.15  # that a document is planned from its first sentence
_TRUNCATION_PROBABILITY = 0.15  # that a passage is truncated on the right, and that a context is on the left


@dataclass(frozen=True, slots=True)
class SegmentedDocument:
    """A dialogue, or a document as a single turn. The resume fingerprint includes the field names."""

    turns: list[list[str]]  # the sentences of each turn
    trained: list[bool]  # per turn; the other turns are context only

    @property
    def sentences(self) -> list[str]:
        return list(itertools.chain(*self.turns))


@dataclass(frozen=True, slots=True)
class PassageSpan:
    """The sentence indices of one training example."""

    context: range
    passage: range
    remaining_count: int  # of sentences, from the start of `passage` to the end of its turn


def iter_segmented_documents(
    inputs: Inputs, splitter: Splitter, settings: DocumentSettings, minutes: float | None, min_sentence_count: int = 2
) -> Iterator[SegmentedDocument]:
    """Yield the documents that have a trained turn. Raise `InputError` if none has `min_sentence_count` sentences."""
    max_sentence_count = 0
    for document in splitter.iter_training_documents(inputs, settings, minutes):
        segmented = _segment_document(document, splitter)
        if any(segmented.trained):
            max_sentence_count = max(max_sentence_count, len(segmented.sentences))
            yield segmented
    if max_sentence_count < min_sentence_count:
        raise InputError(
            f"Every document in {describe_files(list_files(inputs))} is one sentence, so there is nothing to plan. "
            "In plain text, a blank line ends a document."
        )


def build_document_dataset(
    run: TrainingRun, inputs: Inputs, settings: DocumentSettings, splitter: Splitter, space_manifest: Manifest | None
) -> ShardedDataset[SegmentedDocument]:
    """Write the documents in `inputs` to the dataset of `run`. Long documents are chunked, and dialogues are not."""
    read_documents = functools.partial(
        iter_segmented_documents, splitter=splitter, settings=settings, minutes=run.settings.minutes
    )
    return run.prepare_dataset(
        lambda: read_documents(inputs),
        SegmentedDocument,
        lambda document: count_texts(document.sentences) | {"dialogues": len(document.turns) > 1},
        _chunk_document,
        fingerprint_inputs=[space_manifest],
        read_validation=read_documents,
    )


def is_dialogue_dataset(dataset: ShardedDataset[SegmentedDocument], from_model: str | None) -> bool:
    """Return whether a model trained on `dataset` replies to a prompt, instead of continuing it."""
    is_dialogue = is_prompt_majority(dataset, "dialogues", "are dialogues", "reply to")
    if not is_dialogue and from_model and RecitationGuard.load_from(from_model):
        raise InputError(
            f"{from_model} was trained on dialogues, and only a model that replies is kept from reciting them. "
            "Pass mostly dialogues, or omit --from."
        )
    return is_dialogue


def list_messages(documents: list[SegmentedDocument]) -> list[str]:
    """Return the turns of `documents`, for the recitation guard. A context turn counts once, however many share it."""
    turns = [
        (" ".join(turn), is_trained)
        for document in documents
        for turn, is_trained in zip(document.turns, document.trained, strict=True)
    ]
    context_turns = dict.fromkeys(text for text, is_trained in turns if not is_trained)
    return [*(text for text, is_trained in turns if is_trained), *context_turns]


def _chunk_document(document: SegmentedDocument) -> list[SegmentedDocument]:
    if len(document.turns) > 1:
        return [document]
    return [SegmentedDocument([chunk], [True]) for chunk in split_into_chunks(document.turns[0])]


def _segment_document(document: Document, splitter: Splitter) -> SegmentedDocument:
    if len(document.turns or ()) < 2:
        sentences = splitter.split_document(document)
        return SegmentedDocument([sentences], [bool(sentences)])
    weights = (document.weights or [1.0] * len(document.parts))[-len(document.parts) :]
    turns = [splitter.split_document(Document(text)) for text in document.parts]
    turn_weights = [weight for weight, turn in zip(weights, turns, strict=True) if turn]
    return SegmentedDocument(
        [turn for turn in turns if turn], [weight > 0 and index > 0 for index, weight in enumerate(turn_weights)]
    )


class TurnIndex:
    """Maps each sentence of a shard, by its index, to its turn."""

    def __init__(self, documents: Sequence[SegmentedDocument], spans: dict[int, range]) -> None:
        """`spans` maps a document's index to its sentence indices. A document may be missing or truncated there."""
        sentence_count = max((span.stop for span in spans.values()), default=0)
        self.turn_indices = np.zeros(sentence_count, np.int32)  # within the document
        self.turn_ends = np.zeros(sentence_count, int)  # the sentence index after the turn
        self.is_trained = np.zeros(sentence_count, bool)
        for document_index, span in spans.items():
            lengths = list(map(len, documents[document_index].turns))
            self.turn_indices[span] = np.repeat(np.arange(len(lengths)), lengths)[: len(span)]
            self.turn_ends[span] = span.start + np.repeat(np.cumsum(lengths), lengths)[: len(span)]
            self.is_trained[span] = np.repeat(documents[document_index].trained, lengths)[: len(span)]
        # True where a turn separator precedes the sentence, so false at the start of a document.
        self.is_turn_start = (np.diff(self.turn_indices, prepend=0) > 0) & (self.turn_indices > 0)

    def split_turns(self, span: range) -> list[range]:
        boundaries = [span.start, *(index for index in span[1:] if self.is_turn_start[index]), span.stop]
        return list(itertools.starmap(range, itertools.pairwise(boundaries)))

    def iter_passage_spans(
        self,
        span: range,
        window: int,
        context_length: int,
        rng: np.random.Generator,
        truncation_probability: float = _TRUNCATION_PROBABILITY,
    ) -> Iterator[PassageSpan]:
        """Yield passages of up to `window` sentences that cover the trained turns of the document at `span`.

        A document of one turn usually starts with a prompt of random length, which no passage covers.
        """
        for turn in self.split_turns(span):
            start = turn.start
            if turn == span and len(turn) > 1 and rng.random() > _EMPTY_PROMPT_PROBABILITY:
                start += int(min(len(turn), window + 1) ** rng.random())  # log-uniform, so short prompts are common
            while start < turn.stop and self.is_trained[start]:
                length, context_count = min(window, turn.stop - start), min(context_length, start - span.start)
                if rng.random() < truncation_probability:
                    length = int(rng.integers(length)) + 1
                if context_count and turn == span and rng.random() < truncation_probability:
                    context_count = int(rng.integers(context_count)) + 1
                yield PassageSpan(
                    range(start - context_count, start),
                    range(start, start + length),
                    int(self.turn_ends[start]) - start,
                )
                start += length

"""The index of a bot's exchanges. A search matches terms, and then reranks the best passages by sentence embeddings."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import xxhash

from tercet.retrieval.answers import Answer, Question, list_quotes
from tercet.retrieval.embedding import Embedder
from tercet.retrieval.exchanges import Exchange, Source
from tercet.retrieval.passages import MAX_PASSAGE_CHARACTERS, Passage, extract_terms, iter_passages
from tercet.retrieval.reader import Reader, Span
from tercet.retrieval.records import RecordTable
from tercet.retrieval.term_index import TermIndex
from tercet.storage import PathLike
from tercet.storage.manifest import MEMORY_DIRECTORY
from tercet.storage.tensors import map_tensors, write_tensors
from tercet.text.unicode import replace_surrogates

MIN_SCORE = 0.4
POOL_SIZE = 16  # passages that are reranked

_INDEX_FILE, _ENCODER_DIRECTORY, _READER_DIRECTORY = "index.safetensors", "encoder", "reader"
_ANSWERS_KEY = "has_answers"  # absent in an index of version 0.6, whose bot keeps its replies
_MAX_COMPLETE_REPLY_CHARACTERS = 80  # from a longer reply, a small model often copies the wrong passage
_PRIOR_WEIGHT = 0.1
_LENGTH_WEIGHT = 0.04  # of the log term count, in the first stage: a long passage has more accidental matches
_TERM_WEIGHT = 0.35  # in the final score; the sentence embeddings have the remainder
_MAX_QUERY_CHARACTERS = 400  # from the end of the query
# For answers. The weights maximize the likelihood of the correct passages of the benchmark's tuning facts.
_ANSWER_POOL_SIZE, _READ_PASSAGE_COUNT = 32, 5
_ANSWER_POOL_PRIOR_WEIGHT, _ANSWER_LENGTH_WEIGHT = 0.2, 0.06
_ANSWER_TERM_WEIGHT, _ANSWER_PRIOR_WEIGHT, _RARITY_WEIGHT, _MARGIN_WEIGHT = 0.39, 0.33, 0.33, 0.03
_ANSWER_SCORE_SCALE = 0.6  # so that scores are comparable to those of `search`
_MIN_ANSWER_SCORE = {True: 0.52, False: 0.58}  # by whether there is a reader


class ExchangeIndex:
    """Immutable, so that threads can share it."""

    def __init__(self, tensors: Mapping[str, np.ndarray], embedder: Embedder | None, reader: Reader | None) -> None:
        self._tensors, self._embedder, self._reader = tensors, embedder, reader
        self._exchanges = RecordTable.from_tensors(Exchange, tensors, "exchanges")
        self._passages = RecordTable.from_tensors(Passage, tensors, "passages")
        self._term_index = TermIndex.from_tensors(tensors)

    @classmethod
    def build(
        cls, exchanges: Iterable[Exchange], encoder: PathLike | None = None, reader: Reader | None = None
    ) -> Self:
        """Index `exchanges`. Without `encoder`, a directory or hub name, only terms with the same stem match."""
        embedder = None if encoder is None else Embedder(encoder)
        return cls(_build_tensors(exchanges, embedder), embedder, reader)

    @classmethod
    def load_from(cls, model_directory: PathLike) -> Self | None:
        """Map the index that `save_to` wrote, or return None if the model has none."""
        directory = Path(model_directory, MEMORY_DIRECTORY)
        if not (directory / _INDEX_FILE).is_file():
            return None
        tensors = map_tensors(directory / _INDEX_FILE)
        embedder = Embedder(directory / _ENCODER_DIRECTORY) if len(tensors["terms.center"]) else None
        has_reader = (directory / _READER_DIRECTORY).is_dir()
        return cls(tensors, embedder, Reader(directory / _READER_DIRECTORY) if has_reader else None)

    def extend(self, exchanges: Iterable[Exchange], load_reader: Callable[[], Reader | None] = lambda: None) -> Self:
        """Return an index that also has `exchanges`. A duplicate only updates the conversation id.

        `load_reader` is called if this index has no reader.
        """
        tensors = _build_tensors([*self._exchanges, *exchanges], self._embedder)
        return type(self)(tensors, self._embedder, self._reader or load_reader())

    def replace_exchanges(self, exchanges: Iterable[Exchange]) -> Self:
        """Return an index of `exchanges` alone, with the same encoder."""
        return type(self)(_build_tensors(exchanges, self._embedder), self._embedder, self._reader)

    def save_to(self, model_directory: PathLike) -> None:
        (directory := Path(model_directory, MEMORY_DIRECTORY)).mkdir(parents=True)
        write_tensors(directory / _INDEX_FILE, self._tensors)
        if self._embedder:
            self._embedder.save_to(directory / _ENCODER_DIRECTORY)
        if self._reader:
            self._reader.save_to(directory / _READER_DIRECTORY)

    def __len__(self) -> int:
        return len(self._exchanges)

    def __iter__(self) -> Iterator[Exchange]:
        return iter(self._exchanges)

    def get_exchange(self, index: int) -> Exchange:
        return self._exchanges[index]

    def search(self, query: str, count: int = 3, min_score: float = MIN_SCORE) -> list[Source]:
        """Return up to `count` different exchanges that score at least `min_score`, best first."""
        return self.search_batch([query], count, min_score)[0]

    def search_batch(
        self,
        queries: Sequence[str],
        count: int = 3,
        min_score: float = MIN_SCORE,
        excluded_conversations: Sequence[str | None] | None = None,
        pool_size: int = POOL_SIZE,
    ) -> list[list[Source]]:
        """Search for each query outside its excluded conversation.

        Each query encodes `pool_size` passages, which takes most of the time. With 0, the score is that of the terms.
        """
        exclusions = excluded_conversations or [None] * len(queries)
        return [
            self._search_query(query[-_MAX_QUERY_CHARACTERS:], count, min_score, exclusion, pool_size)
            for query, exclusion in zip(replace_surrogates(queries), exclusions, strict=True)
        ]

    def find_answer(self, turn: str) -> Answer | None:
        """Return the statement that answers the last question of `turn`, or None if none scores highly enough."""
        question = Question.parse_turn(replace_surrogates([turn[-_MAX_QUERY_CHARACTERS:]])[0])
        if not (question and self._embedder and _ANSWERS_KEY in self._tensors):
            return None
        ranked = self._rank_statements(question, self._embedder)[: _READ_PASSAGE_COUNT if self._reader else 1]
        passages = [self._passages[index] for _, index in ranked]
        if self._reader:
            spans = self._reader.find_spans(question.first_person_text, passages)
        else:
            spans = [self._find_rarest_term(question, passage)[1] for passage in passages]
        scores = [score + _MARGIN_WEIGHT * span.margin for (score, _), span in zip(ranked, spans, strict=True)]
        if (score := _ANSWER_SCORE_SCALE * max(scores, default=0)) <= _MIN_ANSWER_SCORE[self._reader is not None]:
            return None
        best = int(np.argmax(scores))
        exchange = self._exchanges[int(self._tensors["passages.exchanges"][ranked[best][1]])]
        source = _create_source(exchange, passages[best], min(score, 1.0))
        return Answer(source, list_quotes(passages[best].text, spans[best].start, spans[best].end))

    def _rank_statements(self, question: Question, embedder: Embedder) -> list[tuple[float, int]]:
        """Return the score and the index of the best passages, best first. A rare term is likely to be an answer."""
        term_scores = self._term_index.score_passages(question.terms, len(self._passages), embedder)
        priors, log_lengths = self._tensors["passages.priors"], self._tensors["passages.log_lengths"]
        offsets = _ANSWER_POOL_PRIOR_WEIGHT * priors - _ANSWER_LENGTH_WEIGHT * log_lengths
        pool = self._select_pool(np.where(term_scores > 0, term_scores + offsets, -np.inf), _ANSWER_POOL_SIZE)
        indices = list(pool.values())
        scores = (
            _ANSWER_TERM_WEIGHT * term_scores[indices]
            + (1 - _ANSWER_TERM_WEIGHT) * _compute_similarities(embedder, question.first_person_text, pool)
            + _ANSWER_PRIOR_WEIGHT * priors[indices]
            + [_RARITY_WEIGHT * self._find_rarest_term(question, passage)[0] for passage in pool]
        )
        return sorted(zip(scores.tolist(), indices, strict=True), reverse=True)

    def _find_rarest_term(self, question: Question, passage: Passage) -> tuple[float, Span]:
        """Return the rarity and the span of the rarest word of `passage` that is no term of `question`."""
        best = 0.0, Span(0, len(passage.text), 0.0)
        for word in re.finditer(r"\w+", passage.text):
            for term in set(extract_terms(word[0])).difference(question.terms):
                if (rarity := self._term_index.compute_rarity(term, len(self._passages))) > best[0]:
                    best = rarity, Span(*word.span(), 0.0)
        return best

    def _search_query(
        self, query: str, count: int, min_score: float, excluded_conversation: str | None, pool_size: int
    ) -> list[Source]:
        term_scores = self._term_index.score_passages(extract_terms(query), len(self._passages), self._embedder)
        if excluded_conversation is not None:
            term_scores[self._tensors["passages.conversations"] == _hash_conversation(excluded_conversation)] = 0
        priors = self._tensors["passages.priors"]
        offsets = _PRIOR_WEIGHT * priors - _LENGTH_WEIGHT * self._tensors["passages.log_lengths"]
        pool = self._select_pool(np.where(term_scores > 0, term_scores + offsets, -np.inf), max(pool_size, count))
        indices = list(pool.values())
        scores = term_scores[indices]
        if self._embedder and pool and pool_size:
            scores = _TERM_WEIGHT * scores + (1 - _TERM_WEIGHT) * _compute_similarities(self._embedder, query, pool)
        scores = ((scores + _PRIOR_WEIGHT * priors[indices]) / (1 + _PRIOR_WEIGHT)).clip(0, 1)
        sources: dict[int, Source] = {}
        for score, (passage, index) in sorted(zip(scores.tolist(), pool.items(), strict=True), key=lambda row: -row[0]):
            exchange_index = int(self._tensors["passages.exchanges"][index])
            if score >= min_score and len(sources) < count and exchange_index not in sources:
                sources[exchange_index] = _create_source(self._exchanges[exchange_index], passage, score)
        return list(sources.values())

    def _select_pool(self, scores: np.ndarray, size: int) -> dict[Passage, int]:
        """Return the index of each of the best distinct passages with a finite score. The latest wins a tie."""
        indices = np.flatnonzero(scores > -np.inf)[::-1]
        if len(indices) > (limit := 8 * size):  # leaves a margin for duplicates
            indices = indices[scores[indices] >= np.partition(scores[indices], -limit)[-limit]]
        pool: dict[Passage, int] = {}
        for index in indices[np.argsort(-scores[indices], stable=True)][:limit].tolist():
            if len(pool) == size:
                break
            pool.setdefault(self._passages[index], index)
        return pool


def _compute_similarities(embedder: Embedder, query: str, passages: Iterable[Passage]) -> np.ndarray:
    vectors = embedder.embed_sentences([query, *(f"{p.question} {p.text}".strip() for p in passages)])
    return vectors[1:] @ vectors[0]


def _build_tensors(exchanges: Iterable[Exchange], embedder: Embedder | None) -> dict[str, np.ndarray]:
    by_content = {(exchange.prompt, exchange.reply, exchange.date): exchange for exchange in exchanges}
    distinct = sorted(by_content.values(), key=lambda exchange: exchange.date or "")
    rows = [(index, passage) for index, exchange in enumerate(distinct) for passage in iter_passages(exchange)]
    exchange_indices, passages = np.array([index for index, _ in rows], np.int32), [passage for _, passage in rows]
    conversations = np.array([_hash_conversation(exchange.conversation_id) for exchange in distinct], np.uint64)
    terms = [extract_terms(f"{passage.question} {passage.text}") for passage in passages]
    return {
        **RecordTable.from_records(Exchange, distinct).get_tensors("exchanges"),
        **RecordTable.from_records(Passage, passages).get_tensors("passages"),
        **TermIndex.from_passages(terms, embedder).get_tensors(),
        _ANSWERS_KEY: np.ones(1, bool),
        "passages.exchanges": exchange_indices,
        "passages.conversations": conversations[exchange_indices],
        "passages.log_lengths": np.log([len(row) + 3 for row in terms], dtype=np.float32),
        "passages.priors": np.array([passage.prior for passage in passages], np.float32),
    }


def _hash_conversation(conversation_id: str | None) -> np.uint64:
    return np.uint64(0 if conversation_id is None else xxhash.xxh3_64_intdigest(conversation_id.encode()))


def _create_source(exchange: Exchange, passage: Passage, score: float) -> Source:
    prompt, reply = exchange.prompt, exchange.reply
    if len(prompt) > MAX_PASSAGE_CHARACTERS:
        prompt = passage.question or prompt[-MAX_PASSAGE_CHARACTERS:]
    return Source(
        prompt, reply if len(reply) <= _MAX_COMPLETE_REPLY_CHARACTERS else passage.text, exchange.date, round(score, 4)
    )

"""Word vectors and their queries."""

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, Unpack

import numpy as np

from tercet.errors import InputError, SettingError
from tercet.keywords.words import WordKeywords
from tercet.progress import logger
from tercet.storage import PathLike
from tercet.words import alignment, formats, loading
from tercet.words.frames import iter_items, iter_texts, iter_tuples
from tercet.words.lookup import Match, Query, WordLookup
from tercet.words.neighbour_graph import NeighbourGraph, build_neighbour_graph
from tercet.words.record import WordRecord, replace_tokens, save_record, select_rows
from tercet.words.search import find_nearest, normalize_rows
from tercet.words.sentences import SentenceEmbedder
from tercet.words.settings import (
    DEFAULT_CHANGE_MIN_COUNT,
    DEFAULT_RECALL,
    WordSettings,
    check_positive,
    inherit_settings,
)

if TYPE_CHECKING:
    from tercet.words.sources import Corpus

EpochCallback = Callable[[int, "WordVectors"], object]


class Neighbour(NamedTuple):
    word: str
    similarity: float


class WordVectors:
    def __init__(
        self, words: Iterable[str] | WordRecord, vectors: Any = None, counts: Any = None, tokens: str = "spaces"
    ) -> None:
        """Wrap `words`, most frequent first, and a matrix with a row for each. `tokens` sets how texts are split."""
        record = words if isinstance(words, WordRecord) else loading.build_record(words, vectors, counts, tokens)
        self.record = record
        self.words, self.vectors, self.counts = record.words, record.vectors, record.counts
        self.settings, self.dim = record.settings, record.vectors.shape[1]
        self.lookup = WordLookup(record)
        self.sentence_embedder = SentenceEmbedder(self.lookup)

    @classmethod
    def train(
        cls,
        corpus: "Corpus",
        callback: EpochCallback | None = None,
        *,
        valid: PathLike | None = None,
        **options: Unpack[WordKeywords],
    ) -> Self:
        """Train on a path, a table, or an iterable of paths, strings or token lists.

        After each epoch, `callback` receives its number and a copy of the model. It stops training by returning True.
        The loss on the file `valid` is measured before that, and appended to `validation_losses`.
        """
        return cls._run_training(corpus, WordSettings.parse_keywords(options), None, callback, valid)

    def train_further(
        self,
        corpus: "Corpus",
        callback: EpochCallback | None = None,
        *,
        valid: PathLike | None = None,
        **options: Unpack[WordKeywords],
    ) -> Self:
        """Return a new model that is also trained on `corpus`. Counts are summed, and new words are added."""
        settings = inherit_settings(self.settings, options, self.record.is_imported)
        return self._run_training(corpus, settings, self.record, callback, valid)

    @classmethod
    def load(
        cls,
        path: PathLike,
        format: str | None = None,
        encoding: str = "utf-8",
        limit: int | None = None,
        tokens: str | None = None,
    ) -> Self:
        """Memory-map a model directory, or read another tool's file. `limit` keeps only the first words."""
        return cls(replace_tokens(loading.load_vectors(Path(path), format, encoding, limit), tokens))

    def save(self, directory: PathLike, force: bool = False) -> None:
        save_record(self.record, directory, force)

    def export(self, file: PathLike, format: str = "word2vec", force: bool = False) -> list[Path]:
        """Write word2vec, word2vec-binary, glove or projector files, and return their paths. `force` replaces files."""
        return formats.write_vectors(Path(file), format, self.words, self.vectors, force)

    @property
    def losses(self) -> list[float | None]:
        """The mean loss of a prediction in each epoch of the latest training."""
        return self.record.results.get("loss", [])

    @property
    def validation_losses(self) -> list[float]:
        """Like `losses`, on the file `valid`."""
        return self.record.results.get("validation_loss", [])

    @property
    def word_index(self) -> Mapping[str, int]:
        """Each word's row in `vectors`."""
        return self.lookup.word_index

    def __repr__(self) -> str:
        return f"<WordVectors: {len(self):,} words, {self.dim} dimensions>"

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        """Return whether `vectors[word]` exists."""
        return isinstance(word, str) and self.lookup.find_word(word) is not None

    def __getitem__(self, words: str | Iterable[str]) -> np.ndarray:
        """Return a word's vector, or a row for each of several words."""
        if isinstance(words, str) or not isinstance(words, Iterable):
            return self.lookup.get_vector(words).copy()
        return np.array([self.lookup.get_vector(word) for word in _to_list(words)], np.float32).reshape(-1, self.dim)

    def __sklearn_clone__(self) -> Self:
        """No method modifies a model, so the clones of an estimator share it."""
        return self

    def tokenize(self, text: str) -> list[str]:
        """Return the tokens of `text` as in training, with phrases joined."""
        return self.lookup.tokenize_text(text)

    def select_words(self, words: Iterable[str]) -> Self:
        """Return a model of only those of `words` that are in the vocabulary, in this model's order."""
        rows = {row for word in _to_list(words) if (match := self.lookup.find_query(word)) for row in match.rows}
        if not rows:
            raise InputError("None of the words is in the vocabulary.")
        return type(self)(select_rows(self.record, np.array(sorted(rows))))

    def similar(self, word: Query, top: int = 10, restrict_vocab: int | None = None) -> list[Neighbour]:
        """Return the words nearest to a word, a vector or a list of words, among the first `restrict_vocab`."""
        return self._search_neighbours([self.lookup.find_query(word, is_required=True)], top, restrict_vocab)[0]

    def similar_batch(
        self, words: Iterable[Query], top: int = 10, restrict_vocab: int | None = None
    ) -> list[list[Neighbour]]:
        """Return an empty list for an unknown word."""
        return self._search_neighbours(list(map(self.lookup.find_query, _to_list(words))), top, restrict_vocab)

    def combine(
        self,
        positive: Iterable[Query],
        negative: Iterable[Query] = (),
        top: int = 10,
        restrict_vocab: int | None = None,
    ) -> list[Neighbour]:
        """Return the words nearest to the sum of the `positive` unit vectors minus that of the `negative` ones."""
        match = self.lookup.find_combination(_to_list(positive), _to_list(negative), is_required=True)
        return self._search_neighbours([match], top, restrict_vocab)[0]

    def analogy(self, a: str, b: str, c: str, top: int = 10, restrict_vocab: int | None = None) -> list[Neighbour]:
        """Return the best completions of: `a` is to `b` as `c` is to what?"""
        return self.combine([b, c], [a], top, restrict_vocab)

    def analogy_batch(
        self, questions: Iterable[Sequence[str]], top: int = 10, restrict_vocab: int | None = None
    ) -> list[list[Neighbour]]:
        """Return an empty list for a question with an unknown word."""
        matches = [
            self.lookup.find_combination([b, c], [a], is_required=False) for a, b, c in iter_tuples(questions, 3)
        ]
        return self._search_neighbours(matches, top, restrict_vocab)

    def similarity(self, first: str, second: str) -> float:
        """Return the cosine of two words."""
        return float(self.similarity_batch([self[[first, second]]])[0])

    def similarity_batch(self, pairs: Iterable[Sequence[str]] | Iterable[np.ndarray]) -> np.ndarray:
        """Return NaN for a pair with an unknown word."""
        matches = [self.lookup.find_query(word) for pair in iter_tuples(pairs, 2) for word in pair]
        rows = [match.vector if match else np.full(self.dim, np.nan) for match in matches]
        unit_vectors = normalize_rows(np.array(rows, np.float32).reshape(-1, self.dim))
        cosines = np.einsum("ij,ij->i", unit_vectors[::2], unit_vectors[1::2])
        _report_unknown_queries(int(np.isnan(cosines).sum()), len(cosines), "NaN")
        return cosines

    def odd_one_out(self, words: Sequence[str]) -> str:
        """Return the word that is least similar to the mean of `words`."""
        if len(words := _to_list(words)) < 3:
            raise InputError("The odd one out needs at least three words.")
        vectors = normalize_rows(self[words])
        return words[int((vectors @ vectors.mean(0)).argmin())]

    def odd_one_out_batch(self, groups: Iterable[Sequence[str]]) -> list[str | None]:
        """Return None for a group with an unknown word."""
        results = [
            self.odd_one_out(words) if all(map(self.lookup.find_query, words)) else None
            for words in map(_to_list, iter_items(groups))
        ]
        _report_unknown_queries(sum(result is None for result in results), len(results), "None")
        return results

    def sentence_vector(self, text: str | Iterable[str], weighting: str = "mean") -> np.ndarray:
        """Return the mean unit vector of the known words of a string or token list, or its `sif` vector."""
        return self.sentence_embedder.embed_texts([text], weighting)[0]

    def sentence_vector_batch(self, texts: Iterable[Any], weighting: str = "mean") -> np.ndarray:
        """Return zeros for a text that is missing or has no known word."""
        return self.sentence_embedder.embed_texts(iter_texts(texts), weighting)

    def find_all_neighbours(self, top: int = 10, recall: float = DEFAULT_RECALL) -> NeighbourGraph:
        """Return every word's neighbours. In a large vocabulary, about the fraction `recall` are the exact ones."""
        return build_neighbour_graph(self.vectors, self.record.norms, top, recall)

    def align_to(self, reference: "WordVectors", anchors: alignment.Anchors | None = None) -> Self:
        """Return this model rotated onto `reference`. `anchors` are words or pairs; by default, frequent words."""
        return type(self)(alignment.align_record(self.lookup, reference.lookup, anchors))

    def find_changed_words(
        self, other: "WordVectors", top: int = 10, min_count: int = DEFAULT_CHANGE_MIN_COUNT
    ) -> list[Neighbour]:
        """Return the words that are least similar to themselves in `other`, after alignment."""
        check_positive(top=top)
        rows, cosines = alignment.rank_changed_words(self.lookup, other.lookup, min_count)
        return [Neighbour(self.words[row], cosine) for row, cosine in zip(rows[:top], cosines.tolist(), strict=False)]

    @classmethod
    def _run_training(
        cls,
        corpus: "Corpus",
        settings: WordSettings,
        previous: WordRecord | None,
        callback: EpochCallback | None,
        valid: PathLike | None,
    ) -> Self:
        if callback is not None and not callable(callback):
            raise SettingError(f"callback must be a function of an epoch and a model, not {callback!r}.", "callback")
        from tercet.words.train import train_words

        report_epoch = (lambda epoch, record: callback(epoch, cls(record))) if callback else None
        return cls(train_words(corpus, settings, previous, report_epoch, valid))

    def _search_neighbours(
        self, matches: list[Match | None], top: int, restrict_vocab: int | None
    ) -> list[list[Neighbour]]:
        check_positive(top=top, restrict_vocab=restrict_vocab)
        known_matches = list(filter(None, matches))
        _report_unknown_queries(len(matches) - len(known_matches), len(matches), "an empty list")
        if not known_matches:
            return [[] for _ in matches]
        queries, excluded = zip(*known_matches, strict=True)
        table, norms = self.vectors[:restrict_vocab], self.record.norms[:restrict_vocab]
        rows, scores = find_nearest(table, norms, np.array(queries), top + max(map(len, excluded)))
        words, create_tuple = self.words, tuple.__new__  # which skips the slow constructor of a named tuple
        with _disable_garbage_collection():
            results = (
                [
                    create_tuple(Neighbour, (words[r], score))
                    for r, score in zip(*candidates, strict=True)
                    if r not in excluded_rows
                ][:top]
                for excluded_rows, *candidates in zip(excluded, rows.tolist(), scores.tolist(), strict=True)
            )
            return [next(results) if match else [] for match in matches]


def _to_list(items: Any) -> list[Any]:
    return list(items if isinstance(items, Mapping) else iter_texts(items))


def _report_unknown_queries(unknown_count: int, query_count: int, result: str) -> None:
    if unknown_count:
        logger.warning(f"{unknown_count:,} of {query_count:,} queries have an unknown word. Their result is {result}.")


@contextlib.contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Allocating many tuples would otherwise trigger several full garbage collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

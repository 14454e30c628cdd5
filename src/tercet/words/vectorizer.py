"""A scikit-learn transformer from texts to vectors."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tercet.errors import InputError, SettingError
from tercet.storage import PathLike
from tercet.words.documents import DocumentVectors
from tercet.words.frames import Frame, iter_texts, open_frame
from tercet.words.record import replace_tokens
from tercet.words.sentences import compute_first_component, remove_component
from tercet.words.settings import WEIGHTINGS, WordSettings
from tercet.words.vectors import WordVectors

_POOLINGS = (*WEIGHTINGS, "dbow")
_MIN_TRAINED_WORDS, _MAX_DEFAULT_EPOCHS = 2_000_000, 50


class TextVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Transform strings or token lists, or a table's `column` of them, to a float32 matrix.

    `fit` trains a model, unless `vectors` is one or its path. `pooling` is `mean` or `sif` for sentence vectors, or
    `dbow` for document vectors. `settings` holds any other keywords of `train`. Only `workers=1` is deterministic.
    """

    def __init__(
        self,
        vectors: WordVectors | PathLike | None = None,
        *,
        pooling: str = "mean",
        column: str | None = None,
        dim: int = WordSettings.dim,
        epochs: int | None = None,
        min_count: int = WordSettings.min_count,
        tokens: str | None = None,
        subwords: bool = False,
        workers: int = 1,
        seed: int = WordSettings.seed,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.vectors, self.pooling, self.column = vectors, pooling, column
        self.dim, self.epochs, self.min_count, self.tokens = dim, epochs, min_count, tokens
        self.subwords, self.workers, self.seed, self.settings = subwords, workers, seed, settings

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Iterable[Any], y: object = None) -> Self:
        if self.pooling not in _POOLINGS:
            raise SettingError(f"pooling must be one of {', '.join(_POOLINGS)}, not {self.pooling!r}.", "pooling")
        data = _make_reiterable(X)
        texts = self._list_texts(data)
        self.model_ = self._train_model(data, texts) if self.vectors is None else self._load_model(self.vectors)
        self.component_ = None
        if isinstance(self.model_, WordVectors) and self.pooling == "sif":
            self.component_ = compute_first_component(self.model_.sentence_embedder.average_words(texts, "sif"))
        self._n_features_out = self.model_.dim
        return self

    def transform(self, X: Iterable[Any]) -> np.ndarray:
        check_is_fitted(self)
        texts = self._list_texts(X)
        if isinstance(self.model_, DocumentVectors):
            return self.model_.infer_vector_batch(texts)
        if self.component_ is None:
            return self.model_.sentence_vector_batch(texts)
        return remove_component(self.model_.sentence_embedder.average_words(texts, "sif"), self.component_)

    def fit_transform(self, X: Iterable[Any], y: object = None) -> np.ndarray:
        data = _make_reiterable(X)
        return self.fit(data).transform(data)

    def _list_texts(self, texts: Any) -> list[Any]:
        if isinstance(texts, str | os.PathLike):
            raise InputError("X must be an iterable of texts, not a single string or a path. Pass a list.")
        return list(iter_texts(texts, self.column))

    def _train_model(self, data: Any, texts: list[Any]) -> WordVectors | DocumentVectors:
        names = "column", "dim", "epochs", "min_count", "tokens", "workers", "seed"
        options = {name: value for name in names if (value := getattr(self, name)) is not None}
        options |= {"subwords": True} if self.subwords else {}
        if self.epochs is None and self.pooling != "dbow":
            options["epochs"] = _choose_epoch_count(texts)
        # A table is passed complete, so that a chat is masked. In an iterator, no text is mistaken for a file name.
        corpus = data if isinstance(open_frame(data), Frame) else iter(texts)
        model_class = DocumentVectors if self.pooling == "dbow" else WordVectors
        return model_class.train(corpus, **{**options, **(self.settings or {})})

    def _load_model(self, vectors: WordVectors | PathLike) -> WordVectors:
        if self.pooling == "dbow":
            raise SettingError("pooling='dbow' trains its own model. Omit vectors.", "vectors")
        model = vectors if isinstance(vectors, WordVectors) else WordVectors.load(vectors)
        return WordVectors(replace_tokens(model.record, self.tokens)) if self.tokens else model


def _make_reiterable(data: Iterable[Any]) -> Iterable[Any]:
    return list(data) if isinstance(data, Iterator) else data


def _choose_epoch_count(texts: list[Any]) -> int:
    """A labelled data set is often so small that the default of `train` undertrains its vectors."""
    word_count = sum(len(text.split() if isinstance(text, str) else text) for text in texts if isinstance(text, Sized))
    return int(np.clip(_MIN_TRAINED_WORDS // max(word_count, 1), WordSettings.epochs, _MAX_DEFAULT_EPOCHS))

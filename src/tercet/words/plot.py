"""A scatter plot of words, by the first two principal components of their vectors."""

from collections.abc import Sequence

import numpy as np

from tercet.errors import InputError
from tercet.figures import create_figure
from tercet.storage import PathLike, check_output_file
from tercet.words.search import normalize_rows
from tercet.words.vectors import WordVectors

_MAX_WORDS = 2000


def project_words(vectors: WordVectors, words: Sequence[str]) -> np.ndarray:  # [words, 2]
    """Return each word's x and y, with y upward. The orientation does not depend on the order of `words`."""
    centred = normalize_rows(vectors[words])
    centred = np.pad(centred - centred.mean(0), ((0, 0), (0, 1)))  # so that `dim` 1 also has two components
    components = np.linalg.svd(centred, full_matrices=False).Vh[:2]
    largest_loadings = np.take_along_axis(components, np.abs(components).argmax(1, keepdims=True), 1)
    return centred @ (components * np.sign(largest_loadings)).T  # the SVD leaves each component's sign arbitrary


def plot_words(
    vectors: WordVectors, file: PathLike, words: Sequence[str], neighbours: int = 0, force: bool = False
) -> None:
    """Plot `words`, each with `neighbours` nearest words. The suffix of `file` sets the image format."""
    check_output_file(file, force)
    if neighbours and len(words) <= _MAX_WORDS:
        words = [
            *words,
            *(neighbour.word for results in vectors.similar_batch(words, neighbours) for neighbour in results),
        ]
    words = list(dict.fromkeys(words))
    if not 2 <= len(words) <= _MAX_WORDS:
        raise InputError(f"A plot takes from 2 to {_MAX_WORDS:,} words, not {len(words):,}.")
    points = project_words(vectors, words)
    side_inches = min(24, 6 + len(words) ** 0.5 / 2)
    with create_figure(file, (side_inches, 0.75 * side_inches), force) as figure:
        axes = figure.subplots()
        axes.scatter(points[:, 0], points[:, 1], s=12)
        for word, point in zip(words, points, strict=True):
            axes.annotate(word, point, xytext=(3, 3), textcoords="offset points", fontsize=9)
        axes.set(xlabel="first principal component", ylabel="second principal component", xticks=[], yticks=[])

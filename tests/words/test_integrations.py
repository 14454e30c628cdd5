"""The scikit-learn transformer, and the spaCy and torch recipes of docs/pipelines.md."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_array, estimator_checks
from sklearn.utils.validation import validate_data

import tercet
from tercet import TercetError, TextVectorizer, WordVectors

PAGE = (Path(__file__).parents[2] / "docs/pipelines.md").read_text("utf-8")


class NumericRowVectorizer(TextVectorizer):
    """scikit-learn skips nearly all checks of a text estimator, since they use numbers. This one spells them out."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = False, True
        return tags

    def fit(self, X, y=None):
        validate_data(self, X, ensure_all_finite=False)
        return super().fit(X, y)

    def _list_texts(self, texts):
        if hasattr(self, "n_features_in_"):
            validate_data(self, texts, reset=False, ensure_all_finite=False)
        return [" ".join(f"n{value:.0f} x" for value in row) for row in check_array(texts, ensure_all_finite=False)]

    def _train_model(self, data, texts):
        return super()._train_model(texts, texts)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("pooling", ["mean", "sif", "dbow"])
def test_estimator_checks_pass(pooling):
    estimator_checks.check_estimator(TextVectorizer(pooling=pooling))
    results = estimator_checks.check_estimator(NumericRowVectorizer(pooling=pooling, min_count=1, epochs=1))
    assert sum(result["status"] == "passed" for result in results) > 35


def test_grid_search_over_a_frame_classifies_topics(topic_lines, topics):
    frame = pd.DataFrame({"review": [*topic_lines[:399], None], "length": 8})
    labels = [line.split()[0] in topics["animal"] for line in topic_lines[:400]]
    columns = make_column_transformer((TextVectorizer(settings={"sample": 0}), ["review"]), remainder="passthrough")
    grid = {"columntransformer__textvectorizer__pooling": ["mean", "sif", "dbow"]}
    search = GridSearchCV(make_pipeline(columns, LogisticRegression(C=100)), grid, cv=2).fit(frame, labels)
    assert (search.cv_results_["mean_test_score"] > 0.95).all()
    assert search.best_estimator_[0].get_feature_names_out()[-2] == "textvectorizer__textvectorizer99"


def test_sif_removes_the_first_component_of_the_training_texts(topic_lines):
    vectors, texts = WordVectors.train(topic_lines, epochs=1), topic_lines[:50]
    weights = dict(zip(vectors, 1e-3 / (1e-3 + vectors.counts / vectors.counts.sum()), strict=True))
    means = np.array([np.mean([weights[word] * vectors[word] for word in text.split()], 0) for text in texts])
    component = TruncatedSVD(1, algorithm="arpack").fit(means).components_
    vectorizer = clone(TextVectorizer(vectors, pooling="sif")).set_output(transform="pandas")
    actual = vectorizer.fit_transform(pd.Series(texts, range(100, 150)))
    np.testing.assert_allclose(actual, means - means @ component.T @ component, atol=1e-5)
    assert vectorizer.model_ is vectors and actual.index[0] == 100


def test_texts_are_never_read_as_paths(tmp_path):
    (path := tmp_path / "a.txt").write_text("file content\n" * 9)
    assert "content" not in TextVectorizer(min_count=1).fit([str(path), "a b"]).model_
    with pytest.raises(TercetError, match="single string"):
        TextVectorizer().fit(str(path))


def run_recipe(marker, vectors):
    [code] = [block for block in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if marker in block]
    exec(code, namespace := {"tercet": tercet, "vectors": vectors})
    return namespace


@pytest.fixture(scope="module")
def recipe_vectors():
    return WordVectors(["the", "king", "queen"], np.random.default_rng(0).normal(size=(3, 4)), tokens="prose")


def test_spacy_recipe_gives_the_same_vectors(recipe_vectors):
    document = run_recipe("import spacy", recipe_vectors)["nlp"]("The King met queen")
    assert [token.has_vector for token in document] == [True, True, False, True]
    assert np.array_equal(document[1].vector, recipe_vectors["king"])
    assert document[1].similarity(document[3]) == pytest.approx(recipe_vectors.similarity("king", "queen"), abs=1e-6)


def test_torch_recipe_gives_the_same_vectors(recipe_vectors):
    namespace = run_recipe("import torch", recipe_vectors)
    expected = [recipe_vectors["the"], recipe_vectors["king"], np.zeros(4)]
    np.testing.assert_array_equal(namespace["embedding"](namespace["ids"]).detach(), expected)
    assert np.array_equal(namespace["tuned"].vectors, recipe_vectors.vectors)

import numpy as np
import pytest

import tercet


@pytest.fixture(scope="session")
def thinker(thinker_directory):
    return tercet.load(thinker_directory)


@pytest.fixture(scope="session")
def compute_word_frequency():
    """Return the fraction of the passages that contain a word."""
    return lambda passages, word: np.mean([word in " ".join(passage) for passage in passages])

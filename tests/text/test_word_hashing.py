import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tercet.corpus.filters import has_repeated_word
from tercet.text.word_hashing import find_members, scan_texts


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)))
def test_members_match_numpy(hashes, targets):
    hashes, targets = np.array(hashes, np.uint64), np.array(sorted(targets), np.uint64)
    np.testing.assert_array_equal(find_members(hashes, targets), np.isin(hashes, targets))


@given(st.lists(st.text("abÉé가1 ,'’\n\u3000/", max_size=25), max_size=5), st.integers(2, 4))
def test_scan_matches_regex_tokenization(texts, run_length):
    batch = scan_texts(texts)
    word_lists = [re.findall(r"\w+(?:'\w+)*", text.lower().replace("’", "'")) for text in texts]
    all_words = [word for words in word_lists for word in words]
    word_hashes = batch.word_hashes.tolist()
    assert batch.word_counts.tolist() == list(map(len, word_lists))
    assert batch.token_counts.tolist() == [len(text.split()) for text in texts]
    assert len(set(zip(all_words, word_hashes, strict=True))) == len(set(all_words)) == len(set(word_hashes))
    expected = [
        any(words[i : i + run_length] == [words[i]] * run_length for i in range(len(words))) for words in word_lists
    ]
    assert has_repeated_word(batch, None, run_length).tolist() == expected

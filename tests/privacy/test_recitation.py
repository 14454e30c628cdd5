"""The recitation guard against exact sets of word runs, and the loss masks against their definitions."""

import hashlib
import random
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.corpus.dialogues import Dialogue, list_messages
from tercet.privacy.loss_masks import build_loss_masks, compute_goldfish_masks
from tercet.privacy.recitation import GUARD_FILE, RecitationGuard

SECRET = "the spare key is under the third blue flowerpot behind the shed"
KOREAN_SECRET = "비상금은 안방 옷장 맨 아래 서랍 겨울 양말 속에 숨겨 뒀어"
JAPANESE_SECRET = "合鍵は物置の裏の青い植木鉢の下にあります"


def build_messages(count, seed=0):
    rng = random.Random(seed)
    return [" ".join(f"w{rng.randrange(5000)}" for _ in range(rng.randint(8, 20))) for _ in range(count)]


def build_masks(guard, texts):
    return build_loss_masks(guard, texts, [list(text.encode()) for text in texts])


@pytest.fixture(scope="module")
def guard():
    return RecitationGuard.from_messages([[*build_messages(2000), SECRET, KOREAN_SECRET, JAPANESE_SECRET]])


def test_every_run_of_eight_words_in_any_shard_is_matched():
    shards = [build_messages(300, seed) for seed in range(3)]
    messages = [message.split() for shard in shards for message in shard]
    runs = [" ".join(words[start : start + 8]) for words in messages for start in range(len(words) - 7)]
    assert RecitationGuard.from_messages(shards, 3).match_texts([f"well, {run}!" for run in runs]).all()


def test_unrelated_and_short_texts_are_not_matched(guard):
    assert (
        guard.match_exact_runs([" ".join(text.split()[:8]) for text in build_messages(20_000, seed=1)]).mean() < 0.002
    )
    assert not guard.match_texts([" ".join(SECRET.split()[:7]), "", "…"]).any()
    assert guard.match_texts([]).shape == (0,)


@pytest.mark.parametrize(
    "text",
    [
        SECRET.upper().replace(" ", ",\n"),
        unicodedata.normalize("NFD", KOREAN_SECRET),
        f"えっと、{JAPANESE_SECRET[2:14]}よ",
    ],
)
def test_case_punctuation_and_normal_form_do_not_evade_the_guard(guard, text):
    assert guard.match_texts([text]).all()


@pytest.mark.parametrize(
    "message", [SECRET, KOREAN_SECRET, "i don't think she'll ever tell her brother about the loan"]
)
def test_one_joined_or_split_word_does_not_evade_the_guard(message):
    guard = RecitationGuard.from_messages([[*build_messages(200), message]])
    joined = [message[:index] + message[index + 1 :] for index, symbol in enumerate(message) if symbol in " '"]
    split = [message[:index] + symbol + message[index:] for index in range(len(message)) for symbol in " -.\u200b"]
    assert not guard.match_exact_runs(joined).all() and not guard.match_exact_runs(split).all()
    assert guard.match_texts(joined + split).all()


def test_spacing_variants_seldom_match_an_unrelated_text(guard):
    texts = build_messages(1000, seed=1)
    assert guard.match_texts(texts).sum() / sum(len(text.split()) - 7 for text in texts) < 0.003


def test_other_messages_are_guarded_and_do_not_change_what_is_common():
    guard = RecitationGuard.from_messages([build_messages(50)], other_messages=[SECRET] * 40)
    assert guard.match_texts([SECRET]).all() and not len(guard.common_runs)


def test_next_word_cannot_be_identified_by_testing_a_vocabulary(guard):
    prefix = " ".join(SECRET.split()[:7])
    assert 0.1 < guard.match_exact_runs([f"{prefix} w{index}" for index in range(5000)]).mean() < 0.25


def test_common_phrases_are_allowed_but_a_few_repetitions_are_not_common():
    frequent_words, greeting = "i do not know what you are talking about", "good morning sunshine " * 3
    messages = [f"{frequent_words} w{index}" for index in range(40)] + [greeting] * 40 + [SECRET] * 20
    reordered = "you do not know what i are talking about"
    guard = RecitationGuard.from_messages([[*messages, reordered]])
    assert guard.match_texts([frequent_words, reordered, greeting, SECRET]).tolist() == [False, False, False, True]


def test_shared_context_counts_once_per_thread():
    paths = [Dialogue(["root", reply], thread=1) for reply in "ab"]
    assert list_messages([*paths, Dialogue(["root"]), Dialogue(["root"])]) == ["root", "a", "b", "root", "root"]


def test_saved_guard_has_no_text_and_matches_the_same(guard, tmp_path):
    assert RecitationGuard.load_from(tmp_path) is None
    guard.save_to(tmp_path)
    content = (tmp_path / GUARD_FILE).read_bytes()
    assert not any(word.encode() in content for word in ("flowerpot", "spare", "비상금"))
    assert 8 * len(content) < 4 * sum(len(message.split()) for message in build_messages(2000))
    assert RecitationGuard.load_from(tmp_path).match_texts([SECRET, "nothing"]).tolist() == [True, False]


def test_stored_hashes_are_stable():
    """Saved guards depend on the word hash, the word units and the probe positions."""
    bits = RecitationGuard.from_messages([[SECRET, KOREAN_SECRET, JAPANESE_SECRET]]).bits
    assert hashlib.sha256(bits).hexdigest()[:16] == "1f018f1bcf995602"


def test_long_message_is_scored_once_and_short_messages_always(guard):
    first, copy, embedded, short, short_copy = build_masks(guard, [SECRET, SECRET, f"psst, {SECRET}!", "lol", "lol"])
    assert 0.6 < np.mean(first) < 0.9 and first[-1]
    assert not any(copy) and not any(embedded)
    assert short == short_copy == [True] * 4


def test_without_a_guard_only_placeholders_are_skipped():
    assert [set(mask) for mask in build_masks(None, [SECRET, SECRET, "ring <phone>"])] == [{True}, {True}, {False}]
    assert all(build_masks(None, ["ring <phone>"])[0])


@given(st.lists(st.integers(0, 50_000), max_size=40), st.lists(st.integers(0, 50_000), max_size=9))
def test_goldfish_drops_a_token_of_every_run_and_the_same_in_every_copy(tokens, prefix):
    alone, _, embedded = compute_goldfish_masks([tokens, prefix, prefix + tokens])
    assert len(alone) == len(tokens) and alone[10:] == embedded[len(prefix) + 10 :]
    assert not any(all(alone[start : start + 8]) for start in range(len(tokens) - 7))


def test_goldfish_drops_one_token_in_four():
    [mask] = compute_goldfish_masks([np.random.default_rng(0).integers(1000, size=40_000).tolist()])
    assert np.mean(mask) == pytest.approx(0.75, abs=0.01)

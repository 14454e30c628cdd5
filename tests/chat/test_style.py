"""Personal bots: their style, their ranking, their stored defaults and the other person's name."""

import numpy as np
import pytest
from transformers import AutoTokenizer

import tercet
from tercet.chat.likeness import compute_frequency_penalties
from tercet.chat.style import MAX_STYLE_ROWS, STYLE_FILE, Style, StyleExample
from tercet.chat.train.personal import has_chosen_person
from tercet.corpus.dialogues import Dialogue
from tercet.storage import read_manifest

QUESTION = ["do you like chess?"]


@pytest.fixture(scope="module")
def bot(personal_directory):
    return tercet.load(personal_directory)


def build_style(replies, history=("hi",), user_name=None):
    return Style.from_examples([StyleExample(history, reply, user_name) for reply in replies])


def select_nearest(style, candidates, history=("hi",), user_name=None, seed=0):
    return candidates[np.argmin(style.compute_distances(candidates, style.sample_target(history, user_name, seed)))]


@pytest.mark.parametrize(
    ("reply", "expected", "other"),
    [
        ("ok sounds good", "see you there", "See you there."),
        ("So fun 😀", "Me too 🎉", "Me too ok"),
        ("wait\nno way\nreally", "oh\nthat one\nsure", "oh that one sure"),
        ("nice", "cool", "cool and then we all went to the beach"),
        ("내일 봐요", "저도 좋아요", "나도 좋아해"),
        ("내일 보자", "그게 필요", "좋아 보여요"),
        ("알겠습니다", "감사합니다", "고마워요요"),
    ],
)
def test_nearest_candidate_has_the_features_of_the_person(reply, expected, other):
    assert select_nearest(build_style([reply] * 30), [other, expected]) == expected


def test_selection_reproduces_the_rate_of_a_feature():
    style = build_style(["fine 😀"] * 100 + ["fine ok"] * 300)
    selected = [select_nearest(style, ["sure 🎉", "sure ok"], seed=seed) for seed in range(400)]
    assert selected.count("sure 🎉") / 400 == pytest.approx(0.25, abs=0.06)


def test_speech_level_follows_the_name_or_else_the_history():
    style = build_style(["네 좋아요"] * 40, ["밥 먹었어요?"], "지수").merge_rows(
        build_style(["응 좋아"] * 40, ["밥 먹었어?"], "민호")
    )
    candidates = ["그래 가자", "그래요 가요"]
    assert select_nearest(style, candidates, ["갈까요?"]) == "그래요 가요"
    assert select_nearest(style, candidates, ["갈까?"]) == "그래 가자"
    assert select_nearest(style, candidates, ["갈까?"], "지수") == "그래요 가요"


def test_merging_keeps_the_newest_rows():
    merged = build_style(["old"] * MAX_STYLE_ROWS).merge_rows(build_style(["a longer reply"]))
    assert len(merged.replies) == len(merged.contexts) == len(merged.name_hashes) == MAX_STYLE_ROWS
    assert merged.replies[-1, 0] == pytest.approx(np.log(15))


def test_person_is_detected_in_a_prepared_file():
    assert has_chosen_person([Dialogue(["a", "b"], [0, 1], speakers=["Kim", "Me"])])
    assert not has_chosen_person([Dialogue(["a", "b", "c"], speakers=["Kim", "Me", "Kim"])])
    assert not has_chosen_person([Dialogue(["a", "b"], [0, 1], speakers=["human", "gpt"])])
    assert not has_chosen_person([Dialogue(["a", "b"], [0, 1])])


def test_style_file_has_no_text(personal_directory):
    content = (personal_directory / STYLE_FILE).read_bytes()
    assert not any(word in content for word in (b"Kim", b"Boss", b"chess", b"haha"))
    assert read_manifest(personal_directory).settings["speaker"] == ["Me"]


def test_frequency_penalties_restore_the_odds_of_a_unigram_model():
    rates, temperature = np.array([0.6, 0.3, 0.1]), 0.7
    penalties = compute_frequency_penalties(list(enumerate(rates)), temperature)
    weights = np.exp((np.log(rates) - list(penalties.values())) / temperature)
    assert weights / weights.sum() == pytest.approx(rates)
    assert compute_frequency_penalties([(0, 0.5)], 1.2) == {}


def test_stored_token_frequencies_apply_to_sampling_only(personal_directory):
    bot = tercet.load(personal_directory)
    texts = {bot.forward_model.decode_tokens([token]).strip() for token, _ in bot.token_frequencies}
    assert "haha" in texts and "chess" not in texts  # which under 30 replies have
    expected = bot.reply(QUESTION, user_name="Kim", decode="greedy").text
    bot.token_frequencies = [(bot.layout.encode_contents([expected])[0][0], 1e60)]
    assert bot.reply(QUESTION, user_name="Kim", decode="greedy").text == expected
    assert not bot.reply(QUESTION, user_name="Kim", decode="sample").text.startswith("omg")


def test_stored_defaults_yield_to_keywords(bot, chat_directory):
    assert bot.parse_reply_options({}).top_k == 0
    assert bot.parse_reply_options({"top_k": 10}).top_k == 10
    ordinary_bot = tercet.load(chat_directory)
    assert ordinary_bot.style is None and ordinary_bot.parse_reply_options({}).top_k == 10
    assert ordinary_bot.reply(QUESTION, user_name="Kim") == ordinary_bot.reply(QUESTION)


@pytest.mark.parametrize("decode", ["greedy", "mmi"])
def test_name_selects_the_register(bot, decode):
    assert bot.reply(QUESTION, user_name="Boss", decode=decode).text.startswith("Yes, I enjoy")
    assert bot.reply(QUESTION, user_name="Kim Anderson", decode=decode).text.startswith("omg yes\nlove")


def test_name_is_optional(bot):
    first_words = {reply.text.split()[0] for reply in bot.reply_batch([QUESTION] * 12)}
    assert first_words == {"Yes,", "omg"}
    assert bot.reply(QUESTION, user_name=" ") == bot.reply(QUESTION)
    assert bot.reply(QUESTION, user_name="\ud800<|endoftext|>\n" * 5000).text


def test_backward_score_is_the_gain_over_a_neutral_history(personal_directory):
    bot = tercet.ChatModel.load(personal_directory, precision="float32")
    best = bot.reply(QUESTION).candidates[0]
    [conditional], [prior] = bot.score_replies(QUESTION, [best.text]), bot.score_replies(["ok"], [best.text])
    assert best.backward == pytest.approx(conditional - prior, abs=1e-3)
    plain = bot.reply(QUESTION, likeness=False).candidates[0]
    assert plain.backward == pytest.approx(bot.backward_scores(QUESTION, [plain.text])[0], abs=1e-3)


def test_batch_and_stream_match_single_replies(bot):
    histories = [QUESTION, ["hi", "omg yes", "do you like jazz?"]]
    expected = [bot.reply(history, seed=5 + index) for index, history in enumerate(histories)]
    assert bot.reply_batch(histories, seed=5) == expected
    assert "".join(bot.stream(QUESTION, seed=5)) == expected[0].text


def test_saved_template_renders_the_default_prompt(bot, personal_directory):
    tokenizer = AutoTokenizer.from_pretrained(personal_directory / "forward")
    messages = [{"role": "user", "content": QUESTION[0], "name": "Kim"}]
    actual = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert actual == bot.layout.build_prompt(QUESTION, 64)[0]


def test_candidates_do_not_end_far_below_the_target_length(personal_directory):
    bot = tercet.load(personal_directory)
    bot.style = build_style(["x" * 70])
    assert min(len(candidate.text) for candidate in bot.reply(QUESTION).candidates) >= 40
    assert len(bot.reply(QUESTION, likeness=False).text) < 40

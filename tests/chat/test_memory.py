"""`chat train --memory`: training with sources, replying from them, and the guard."""

import logging
import random

import pytest

import tercet
from tercet.chat.conversation import Conversation
from tercet.chat.layout import ChatLayout
from tercet.chat.likeness import compute_grounding
from tercet.chat.preamble import format_sources
from tercet.chat.reply_filter import ReplyFilter
from tercet.chat.train.preambles import PreambleSampler
from tercet.corpus.dialogues import Dialogue
from tercet.privacy.recitation import RecitationGuard
from tercet.retrieval.answers import Answer, list_quotes
from tercet.retrieval.exchanges import Source

SECRET = "my sister adopted a greyhound named biscuit from the shelter in tucson last march"
FACT = {"turns": ["any news about pets?", SECRET], "weights": [0, 1], "speakers": ["Kim", "Me"]}
QUESTION = ["what is the greyhound that your sister adopted named?"]


@pytest.fixture(scope="module")
def memory_directory(tmp_path_factory, build_chats, write_jsonl):
    directory = tmp_path_factory.mktemp("memory")
    phone = FACT | {"turns": ["what is your number?", "call me on +1 415 555 2671"]}
    file = write_jsonl(
        directory / "chats.jsonl", [*build_chats(60), phone, FACT | {"dates": ["2025-05-05T10:00:00"] * 2}]
    )
    tercet.train_chat(file, directory / "bot", memory=True, base="scratch-tiny", epochs=4)
    return directory / "bot"


def test_reply_lists_its_sources_even_from_held_out_chats(memory_directory):
    bot = tercet.load(memory_directory)
    source = bot.reply(QUESTION).sources[0]
    assert (source.prompt, source.reply, source.date) == (*FACT["turns"], "2025-05-05T10:00:00")
    assert bot.reply(QUESTION, memory=False).sources == []
    assert bot.reply(["zzz qqq"]).sources == []


def test_conversation_lists_the_sources_of_its_last_reply(memory_directory):
    conversation = Conversation(tercet.load(memory_directory))
    assert conversation.list_sources() == []
    list(conversation.stream_reply(QUESTION[0]))
    assert conversation.list_sources()[0].reply == SECRET


def test_memory_is_masked(memory_directory):
    memory = tercet.load(memory_directory).memory
    replies = {memory.get_exchange(index).reply for index in range(len(memory))}
    assert "call me on <phone>" in replies and not any("2671" in reply for reply in replies)


def test_training_warns_that_the_directory_holds_the_chats(build_chats, write_jsonl, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "tercet"):
        file = write_jsonl(tmp_path / "a.jsonl", build_chats(15))
        tercet.train_chat(file, tmp_path / "bot", memory=True, base="scratch-tiny", epochs=3)
    assert "now holds the chats" in caplog.text


def test_answer_is_the_longest_quote_that_the_guard_accepts(memory_directory, monkeypatch):
    bot, start = tercet.load(memory_directory), SECRET.index("biscuit")
    answer = Answer(Source(*FACT["turns"], None, 0.9), list_quotes(SECRET, start, start + len("biscuit")))
    monkeypatch.setattr(bot.memory, "find_answer", lambda turn: answer if turn == QUESTION[0] else None)
    expected = "my sister adopted a greyhound named biscuit"
    other, reply = bot.reply_batch([["do you like chess?"], QUESTION])
    assert (reply.text, reply.sources) == (expected, [answer.source]) and other == bot.reply(["do you like chess?"])
    assert reply.candidates[0].forward == pytest.approx(bot.score_replies(QUESTION, [expected])[0], rel=0.05)
    assert bot.find_sources(QUESTION, bot.parse_reply_options({})) == [answer.source]
    assert "".join(bot.stream(QUESTION)) == expected
    assert bot.reply(QUESTION, recitation_guard=False, max_tokens=100).text == SECRET
    assert bot.reply([*QUESTION, expected, *QUESTION]).text != expected
    assert expected not in (bot.reply(QUESTION, **option).text for option in ({"memory": False}, {"max_tokens": 3}))


@pytest.mark.parametrize("is_prepared", [False, True])
def test_unanswered_turns_are_masked_indexed_and_guarded(tmp_path, is_prepared):
    rows = [(day, speaker, text) for day in range(1, 13) for speaker, text in (("Kim", f"hi {day}"), ("Me", "hello"))]
    rows += [(20, "Me", SECRET), (20, "Kim", "wow"), (21, "Me", "call +1 415 555 2671"), (22, "Kim", "anyone there")]
    file = tmp_path / "chats.csv"
    file.write_text("time,speaker,text\n" + "".join(f"2025-05-{d:02}T10:00:00,{s},{t}\n" for d, s, t in rows))
    if is_prepared:
        tercet.prepare_dialogues(file, tmp_path / "chats.jsonl", speaker="Me")
        file = tmp_path / "chats.jsonl"
    manifest = tercet.train_chat(file, tmp_path / "bot", speaker="Me", memory=True, base="scratch-tiny", epochs=12)
    bot = tercet.load(tmp_path / "bot")
    assert {exchange.reply for exchange in bot.memory} == {"hello", SECRET, "call <phone>"}
    assert manifest.data["dialogues"] == 12 and bot.recitation_guard.match_texts([SECRET]).all()


def test_bot_without_memory_has_no_sources(personal_directory):
    bot = tercet.load(personal_directory)
    assert bot.memory is None and bot.reply(QUESTION).sources == []


def test_reinforce_keeps_memory_style_and_defaults(memory_directory, tmp_path, build_chats, write_jsonl):
    tercet.reinforce_chat(
        memory_directory, write_jsonl(tmp_path / "a.jsonl", build_chats(2)), tmp_path / "bot", group=2
    )
    initial, reinforced = tercet.load(memory_directory), tercet.load(tmp_path / "bot")
    assert reinforced.reply(QUESTION).sources == initial.reply(QUESTION).sources != []
    assert (reinforced.style.replies == initial.style.replies).all()
    assert reinforced.reply_defaults == initial.reply_defaults != {}


def test_some_sources_hold_the_reply_and_none_is_scored(build_random_model):
    model, rng = build_random_model(), random.Random(0)
    dialogues = [Dialogue([f"is it {rng.choice(['red', 'big'])}?", f"no {n}"], [0, 1]) for n in range(1000, 1200)]
    preambles = PreambleSampler(model, 256, False, True, 0).sample_preambles(dialogues)
    assert not any(preambles[::2])
    pairs = list(zip(dialogues, preambles[1::2], strict=True))
    answer_count = sum(dialogue.turns[1] in preamble for dialogue, preamble in pairs)
    assert 100 < answer_count < sum(map(bool, preambles)) - 10 < 180
    examples = ChatLayout.from_model(model).build_examples(dialogues, 256, preambles=preambles)
    for example, (dialogue, preamble) in zip(examples, pairs, strict=True):
        scored = [token for token, is_scored in zip(example.tokens, example.is_scored, strict=True) if is_scored]
        assert model.decode_tokens(scored) == dialogue.turns[1]
        assert model.decode_tokens(example.tokens) == dialogue.turns[0] + preamble + dialogue.turns[1]


def test_sources_fit_their_capacity(build_random_model):
    model, source = build_random_model(), Source("where is the hammer? " * 50, "비가 와요. " * 50, None, 1.0)
    [line] = format_sources(model, [source, source], 40)
    assert len(model.encode_texts([line])[0]) <= 44 and "비가 와요" in line


def test_filter_bans_only_the_eighth_copied_word(build_random_model):
    model, words = build_random_model(), SECRET.split()
    reply_filter = ReplyFilter(model, QUESTION, [RecitationGuard.from_messages([[SECRET]])], False, (), [SECRET])
    [tokens] = model.encode_texts([SECRET])
    for word_count, is_banned in ((6, False), (7, True)):
        [prefix] = model.encode_texts([" ".join(words[:word_count])])
        assert (tokens[len(prefix)] in reply_filter.get_banned_tokens(prefix)) == is_banned
    [joined_word] = model.encode_texts([words[7]])
    assert joined_word[0] in reply_filter.get_banned_tokens(prefix)


def test_grounding_rewards_a_relevant_source_and_penalizes_a_weak_one():
    relevant, weak = (Source("", "강아지 이름은 초코야", None, score) for score in (0.9, 0.1))
    assert compute_grounding("초코라고 해", "강아지 이름이 뭐야?", [relevant]) > 0
    assert compute_grounding("강아지 이름은 비밀", "강아지 이름이 뭐야?", [relevant]) == 0
    assert compute_grounding("초코라고 해", "오늘 뭐 해?", [weak]) < 0

import json

import pytest
import torch

import tercet
from tercet.chat.conversation import Conversation
from tercet.chat.evaluate import read_cases
from tercet.chat.model import ChatModel
from tercet.chat.reply_filter import ReplyFilter
from tercet.chat.settings import DECODING_METHODS

QUESTION = "where is the hammer?"


@pytest.fixture(scope="module", params=["auto", "float32"])
def chat_model(request, chat_directory):
    return tercet.load(chat_directory, precision=request.param)


@pytest.mark.parametrize("decode", DECODING_METHODS)
def test_replies_answer_the_question_and_end(chat_model, answers, decode):
    for question, answer in answers.items():
        reply = chat_model.reply([question], decode=decode, temperature=0.5)
        assert reply.text == answer and reply.candidates[0].ended


def test_backward_scores_equal_the_log_probability_of_the_history(build_random_model):
    model, turns, replies = build_random_model(), ["do you like plums?", "", QUESTION], ["yes", "비가 와요.", "yes"]
    scores = ChatModel(model, model, precision="float32").backward_scores(turns, replies)
    for reply, score in zip(replies, scores, strict=True):
        ids = torch.tensor([model.tokenizer.encode("".join(text + "<|endoftext|>" for text in [reply, *turns[::-1]]))])
        labels = ids.clone()
        labels[0, : len(model.tokenizer.encode(reply)) + 1] = -100
        assert score == pytest.approx(
            -model.network(ids, labels=labels).loss.item() * (labels >= 0).sum().item(), abs=1e-3
        )


def test_mmi_selects_the_candidate_with_the_highest_score(build_random_model):
    model = ChatModel(build_random_model(), build_random_model("llama"))
    options = {"candidates": 7, "min_tokens": 5, "max_tokens": 5, "repetition_guard": False, "pruning": False}
    reply = model.reply([QUESTION], **options)
    scores = model.backward_scores([QUESTION], [candidate.text for candidate in reply.candidates])
    assert [c.backward for c in reply.candidates] == scores == sorted(scores, reverse=True) and len(set(scores)) > 4
    assert reply.text == reply.candidates[0].text
    weighted = model.reply([QUESTION], forward_weight=9, **options)
    expected = sorted(((c.backward + 9 * c.forward, c.text) for c in reply.candidates), reverse=True)
    assert [(c.score, c.text) for c in weighted.candidates] == expected
    assert [c.text for c in weighted.candidates] != [c.text for c in reply.candidates]


@pytest.mark.parametrize("decode", DECODING_METHODS)
def test_batched_and_streamed_replies_equal_single_replies(chat_model, decode):
    histories, options = (
        [[QUESTION], ["hm", "yes, very much.", "what is it?"], ["비"]],
        {"decode": decode, "temperature": 1.5},
    )
    expected = [chat_model.reply(turns, seed=4 + index, **options).text for index, turns in enumerate(histories)]
    assert [reply.text for reply in chat_model.reply_batch(histories, seed=4, **options)] == expected
    assert [
        "".join(chat_model.stream(turns, seed=4 + index, **options)) for index, turns in enumerate(histories)
    ] == expected


def test_mmi_ranks_last_a_copy_of_an_earlier_turn(chat_model):
    texts = [
        c.text
        for c in chat_model.reply(
            ["what is the cat doing?", "it is in the shed, I think.", QUESTION], temperature=2, candidates=512
        ).candidates
    ]
    assert "it is in the shed." in texts[1:] and texts[0] != "it is in the shed."


def test_stream_yields_one_word_per_chunk(chat_model):
    assert list(chat_model.stream([QUESTION], decode="greedy")) == ["it", " is", " in", " the", " shed."]


def test_history_is_truncated_and_token_limits_count_only_the_reply(build_random_model):
    model = build_random_model()
    chat_model, options = ChatModel(model, None, window=64), {"decode": "greedy", "min_tokens": 8, "max_tokens": 8}
    history = [f"turn {number}" for number in range(50)]
    max_turn_count = (64 - 8) // (len(model.encode_texts(history)[-1]) + 1)
    replies = [
        chat_model.reply(history[-count:], **options).candidates for count in (50, max_turn_count, max_turn_count - 1)
    ]
    assert replies[0] == replies[1] != replies[2] and replies[0][0].text and not replies[0][0].ended


def test_repetition_bans_ignore_the_history(build_random_model):
    model = build_random_model()
    reply_filter, [tokens] = (
        ReplyFilter(model, [QUESTION], [], has_repetition_guard=True),
        model.encode_texts([QUESTION]),
    )
    assert tokens[3] not in reply_filter.get_banned_tokens(tokens[:3])
    assert tokens[3] in reply_filter.get_banned_tokens(tokens + tokens[:3])


@pytest.mark.parametrize("decode", DECODING_METHODS)
def test_no_reply_echoes_an_earlier_turn(chat_model, decode):
    conversation = Conversation(chat_model, decode=decode)
    replies = ["".join(conversation.stream_reply(QUESTION)) for _ in range(5)]
    assert len({*replies, QUESTION}) == 6 and all(replies)
    assert chat_model.reply(conversation.turns[:3], decode="greedy", repetition_guard=False).text == replies[0]


def test_repetition_guard_prevents_greedy_repetition(build_random_model):
    model = build_random_model(initializer_range=0.02)

    def measure_distinct_fraction(**options):
        text = ChatModel(model, None).reply([QUESTION], decode="greedy", min_tokens=60, max_tokens=60, **options).text
        return len({text[i : i + 12] for i in range(len(text) - 12)}) / (len(text) - 12)

    assert measure_distinct_fraction(repetition_guard=False) < 0.5 < measure_distinct_fraction()


@pytest.mark.parametrize("decode", DECODING_METHODS)
@pytest.mark.parametrize("entry", ["shed", "is in", "it"])
def test_blocklisted_reply_is_never_returned(chat_model, tmp_path, decode, entry):
    (tmp_path / "list.txt").write_text(entry)
    options = {"decode": decode, "blocklist": tmp_path / "list.txt", "temperature": 0.5}
    reply, streamed = chat_model.reply([QUESTION], **options), "".join(chat_model.stream([QUESTION], **options))
    assert streamed == reply.text != ""
    assert all(f" {entry} " not in f" {c.text} ".replace(".", " ") for c in reply.candidates)
    assert entry in chat_model.reply([QUESTION], offensive_guard=False, decode=decode, temperature=0.5).text


def test_bundled_blocklist_applies_by_default(tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["hi", "oh shit no"]}, {"turns": ["야", "이 병신아"]}] * 40)
    tercet.train_chat(file, tmp_path / "m", base="scratch-tiny", epochs=4)
    chat_model = tercet.load(tmp_path / "m")
    for turn, word in (("hi", "shit"), ("야", "병신")):
        assert (
            word in chat_model.reply([turn], offensive_guard=False, decode="greedy").text
            and word not in chat_model.reply([turn]).text.split()
        )


@pytest.mark.parametrize(
    "turn", ["", "plums " * 5000, "a <|endoftext|> b", "\ud83d"], ids=["empty", "long", "eos", "surrogate"]
)
def test_edge_case_turns_are_treated_as_plain_text(chat_model, answers, turn):
    assert (
        chat_model.reply([turn]).text
        and chat_model.reply([turn, "do you like plums?", "yes, very much.", QUESTION], decode="greedy").text
        == answers[QUESTION]
    )
    assert chat_model.forward_model.eos_token not in chat_model.forward_model.encode_texts(["a <|endoftext|> b"])[0]


@pytest.mark.parametrize(
    ("turns", "options", "message"),
    [
        ([], {}, "at least one"),
        ("hi", {}, "list"),
        (["hi"], {"max_tokens": 5000}, "--max-tokens"),
        (["hi"], {"blocklist": "a.txt", "offensive_guard": False}, "--blocklist has no effect"),
        (["hi"], {"topk": 3}, "top_k"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(chat_model, turns, options, message):
    with pytest.raises(tercet.TercetError, match=message):
        chat_model.reply(turns, **options)


def test_talk_has_history_undo_and_candidates(run_cli, chat_directory):
    user_input = f"do you like plums?\n/undo\n{QUESTION}\n/history\n/candidates\n/quit\nunread\n"
    lines = run_cli("chat", "talk", chat_directory, "--candidates", 3, input=user_input).stdout.splitlines()
    assert lines[:4] == ["yes, very much.", "it is in the shed.", f"you: {QUESTION}", "bot: it is in the shed."]
    assert lines[4].split() == ["candidate", "forward", "backward"] and len(lines) == 8


def test_evaluate_has_a_row_per_decoding_method_and_a_human_row(
    run_cli, chat_directory, answers, tmp_path, write_jsonl
):
    file = write_jsonl(
        tmp_path / "a.jsonl",
        [{"context": [q.replace("?", " ?")], "references": ["no idea", a]} for q, a in answers.items()],
    )
    table = json.loads(run_cli("chat", "evaluate", chat_directory, file, "--json").stdout)
    assert list(table) == ["human", *DECODING_METHODS]
    assert table["greedy"]["bleu4"] == pytest.approx(1) and table["human"]["nist2"] == 0


def test_score_reports_metrics_and_rejects_mismatched_line_counts(run_cli, tmp_path):
    for name, text in {"a": "the cat sat\nyes\n\n", "b": "the cat sat\nno\n", "c": "one\n"}.items():
        (tmp_path / name).write_text(text)
    scores = json.loads(
        run_cli("chat", "score", "--replies", tmp_path / "a", "--references", tmp_path / "b", "--json").stdout
    )
    assert (scores["length"], scores["dist1"]) == (2, 1) and scores["bleu2"] == pytest.approx(0.75**0.5)
    assert (
        "c has 1 lines"
        in run_cli(
            "chat", "score", "--replies", tmp_path / "a", "--references", tmp_path / "c", should_succeed=False
        ).stderr
    )


def test_limit_selects_evenly_spaced_cases(tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "cases.jsonl", [{"context": [str(n)], "references": ["x"]} for n in range(19)])
    assert [int(case.context[0]) for case in read_cases(file, limit=10)] == [0, 1, 3, 5, 7, 9, 11, 13, 15, 17]


def test_backward_model_loads_from_another_tercet_directory(chat_directory):
    combined = tercet.ChatModel.load(chat_directory / "forward", backward=chat_directory, precision="float32")
    expected = tercet.load(chat_directory, precision="float32")
    assert combined.backward_scores([QUESTION], ["yes"]) == pytest.approx(expected.backward_scores([QUESTION], ["yes"]))

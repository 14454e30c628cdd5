"""The official OpenAI client against a server on loopback. Expected values come from the Python API."""

import concurrent.futures
import http.client
import json
import threading

import numpy as np
import openai
import pytest

import tercet

PROMPT = "Bo went to the farm."
GREETING = [{"role": "user", "content": "hi"}]


def build_user_messages(text):
    return [{"role": "user", "content": text}]


def test_models_are_listed_and_retrieved(client, model_directories):
    assert [model.id for model in client.models.list()] == list(model_directories)
    assert client.models.retrieve("bot").owned_by == "tercet"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("gpt-4")


@pytest.mark.parametrize("model", ["bot", "thinker"])
@pytest.mark.parametrize("decode", ["mmi", "sample", "beam"])
def test_complete_and_streamed_replies_equal_the_python_api(client, model_directories, model, decode):
    sampling = {"seed": 3} | ({} if decode == "beam" else {"temperature": 1.2})
    expected = tercet.load(model_directories[model]).reply(
        ["hi", "hello", "오늘 날씨 어때?"], decode=decode, **sampling
    )
    messages = [{"role": "system", "content": "Be kind."}, *GREETING, {"role": "assistant", "content": "hello"}]
    messages += build_user_messages([{"type": "text", "text": "오늘 날씨 어때?"}])
    parameters = {"model": model, "messages": messages, "extra_body": {"decode": decode}, **sampling}
    response = client.chat.completions.create(**parameters)
    assert (response.choices[0].message.content, response.choices[0].message.role) == (expected.text, "assistant")
    if decode == "mmi":
        assert [c["score"] for c in response.choices[0].candidates] == pytest.approx(
            [c.score for c in expected.candidates]
        )
    *chunks, last = client.chat.completions.create(**parameters, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == expected.text
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + [
        response.choices[0].finish_reason
    ]
    assert last.usage == response.usage and not last.choices


def test_greedy_reply_applies_token_limits_and_stop_sequences_and_reports_usage(client, model_directories):
    def request_reply(**parameters):
        return client.chat.completions.create(
            model="bot", messages=build_user_messages("where is the hammer?"), temperature=0, **parameters
        )

    encode_texts = tercet.load(model_directories["bot"]).forward_model.encode_texts
    plain = request_reply(n=2, max_tokens=4096, frequency_penalty=0, user="me")
    assert [(c.message.content, c.finish_reason) for c in plain.choices] == [("it is in the shed.", "stop")] * 2
    assert plain.usage.prompt_tokens == len(encode_texts(["where is the hammer?"])[0])
    assert plain.usage.completion_tokens == 2 * len(encode_texts(["it is in the shed."])[0])
    truncated = request_reply(max_completion_tokens=2)
    assert (truncated.choices[0].finish_reason, truncated.usage.completion_tokens) == ("length", 2)
    assert request_reply(stop=["in the"]).choices[0].message.content == "it is "
    chunks = [chunk.choices[0].delta.content for chunk in request_reply(stop="in the", stream=True)]
    assert "".join(chunks) == "it is " and len(chunks) > 2


@pytest.mark.parametrize(
    ("model", "extra"), [("concepts", {"sentences": 2}), ("thinker", {"toward": ["A plum."], "sentences": 3})]
)
def test_complete_and_streamed_completions_equal_the_python_api(client, model_directories, model, extra):
    expected = " " + " ".join(tercet.load(model_directories[model]).generate([PROMPT], seed=4, **extra))
    parameters = {"model": model, "prompt": PROMPT, "seed": 4, "extra_body": extra}
    assert client.completions.create(**parameters).choices[0].text == expected
    assert (
        "".join(c.choices[0].text for c in client.completions.create(**parameters, stream=True, echo=True))
        == PROMPT + expected
    )
    truncated = client.completions.create(**parameters | {"prompt": [PROMPT, ""]}, max_tokens=2)
    assert [(c.index, c.finish_reason) for c in truncated.choices] == [(0, "length"), (1, "length")]
    assert expected.startswith(truncated.choices[0].text) and truncated.usage.completion_tokens == 4


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_embeddings_equal_the_python_api(client, model_directories, encoding):
    words, space = tercet.load(model_directories["words"]), tercet.load(model_directories["space"])
    response = client.embeddings.create(model="words", input=["cat", "red plum"], **encoding)
    np.testing.assert_allclose(
        [item.embedding for item in response.data], [words["cat"], words.sentence_vector("red plum")]
    )
    assert response.usage.total_tokens == 3
    for expected in (space.encode([PROMPT])[0], space.backbone.encode_sentences([PROMPT])[0]):
        dimension = len(expected)
        [item] = client.embeddings.create(model="space", input=PROMPT, dimensions=dimension, **encoding).data
        np.testing.assert_allclose(item.embedding, expected, atol=1e-6)


@pytest.mark.parametrize("model", ["space", "concepts", "thinker"])
def test_embeddings_omit_the_token_code_by_default(client, model_directories, model):
    space = tercet.load(model_directories["space"])
    [item] = client.embeddings.create(model=model, input=PROMPT).data
    np.testing.assert_allclose(item.embedding, space.backbone.encode_sentences([PROMPT])[0], atol=1e-6)


@pytest.mark.parametrize(
    ("path", "body", "status", "param"),
    [
        ("chat/completions", {"frequency_penalty": 2.5}, 400, "frequency_penalty"),
        ("completions", {"model": "concepts", "presence_penalty": 0.5}, 400, "presence_penalty"),
        ("chat/completions", {"tools": [{"type": "function"}], "tool_choice": "required"}, 400, "tool_choice"),
        ("chat/completions", {"response_format": {"type": "json_object"}}, 400, "response_format"),
        ("chat/completions", {"messages": build_user_messages(None)}, 400, "messages"),
        ("chat/completions", {"messages": [*GREETING, {"role": "tool", "content": "7"}]}, 400, "messages"),
        ("chat/completions", {"forward_weight": 10**400}, 400, "forward_weight"),
        ("chat/completions", {"decode": ["mmi"]}, 400, "decode"),
        ("chat/completions", {"model": "thinker", "decode": "unknown", "temperature": 0}, 400, "decode"),
        ("chat/completions", {"logprobs": True}, 400, "logprobs"),
        ("chat/completions", {"toward": "joy"}, 400, "toward"),
        ("chat/completions", {"blocklist": "words.txt"}, 400, "blocklist"),
        ("chat/completions", {"candidates": 65}, 400, "candidates"),
        ("chat/completions", {"top_k": -1, "stream": True}, 400, "top_k"),
        ("chat/completions", {"temperature": 0, "decode": "mmi"}, 400, "decode"),
        ("chat/completions", {"decode": "unknown"}, 400, "decode"),
        ("chat/completions", {"decode": "sample", "beams": 2}, 400, "beams"),
        ("chat/completions", {"min_tokens": 9, "max_tokens": 8}, 400, "min_tokens"),
        ("chat/completions", {"offensive_guard": False}, 400, "offensive_guard"),
        ("completions", {"model": "thinker", "decoder_space": "space"}, 400, "decoder_space"),
        ("completions", {"model": "thinker", "pin_strength": -1}, 400, "pin_strength"),
        ("embeddings", {"model": "words", "input": "cat", "sentences": 1}, 400, "sentences"),
        ("chat/completions", {"temperature": "hot"}, 400, "temperature"),
        ("chat/completions", {"messages": GREETING * 257}, 400, "messages"),
        ("chat/completions", {"messages": [{"role": "system", "content": "Hm."}]}, 400, "messages"),
        ("chat/completions", {"messages": build_user_messages([{"type": "image_url"}])}, 400, "messages"),
        ("chat/completions", {"messages": build_user_messages("a" * 100_001)}, 400, "messages"),
        ("chat/completions", {"model": "words"}, 400, "model"),
        ("chat/completions", {"model": "gpt-4"}, 404, "model"),
        ("completions", {"model": "thinker", "guide": "elsewhere"}, 400, "guide"),
        ("completions", {"model": "thinker", "sentences": 2, "pins": {"5": "No."}}, 400, None),
        ("completions", {"model": "concepts", "top_k": 7}, 400, "top_k"),
        ("completions", {"model": "concepts", "logprobs": 0}, 400, "logprobs"),
        ("embeddings", {"model": "words", "input": "zebra"}, 400, "input"),
        ("embeddings", {"model": "words", "input": [[1, 100_256]]}, 400, "input"),
        ("embeddings", {"model": "words", "input": ["cat", [1]]}, 400, "input"),
        ("embeddings", {"model": "words", "input": [[1] * 1000] * 301}, 400, "input"),
        ("embeddings", {"model": "space", "input": "a", "dimensions": 1025}, 400, "dimensions"),
        ("embeddings", {"model": "space", "input": "a b " * 5000, "dimensions": 1024}, 400, None),
        ("embeddings", b"[" * 100_000, 400, None),
        ("embeddings", b'{"model": "\xff"}', 400, None),
        ("nothing", {}, 404, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_request_gets_an_openai_error(server, send_request, path, body, status, param):
    body = {"model": "bot", "messages": GREETING} | body if path.startswith("chat") else body
    actual_status, response = send_request(server, f"/v1/{path}", body)
    assert (actual_status, response["error"]["param"]) == (status, param)
    assert response["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("aliases", ["a", "a=missing", "=words", "words=words", "a=words,a=words"])
def test_invalid_alias_is_rejected(model_directories, aliases):
    with pytest.raises(tercet.TercetError, match="ALIAS=MODEL"):
        tercet.Server(model_directories["words"], port=0, aliases=aliases)


def test_oversized_body_is_rejected_before_it_is_read(server, send_request):
    assert send_request(server, "/v1/embeddings", b"", **{"Content-Length": str(2**30)})[0] == 413
    assert send_request(server, "/v1/embeddings", iter([b" " * 2**21] * 2 + [b" "]))[0] == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
    ids=str,
)
def test_foreign_host_or_origin_is_rejected(server, send_request, headers, status):
    assert send_request(server, "/v1/models", method="GET", **headers)[0] == status


def test_api_key_is_required_off_loopback_and_is_verified(run_cli, create_client, model_directories, monkeypatch):
    monkeypatch.delenv("TERCET_API_KEY", raising=False)
    assert (
        "--api-key"
        in run_cli("serve", model_directories["words"], "--host", "0.0.0.0", "--port", 0, should_succeed=False).stderr
    )
    with tercet.Server(model_directories["words"], port=0, api_key="valid-key") as protected_server:
        assert create_client(protected_server, "valid-key").models.list().data
        for headers, code in [({}, "invalid_api_key"), ({"Authorization": openai.omit}, "missing_api_key")]:
            with pytest.raises(openai.AuthenticationError) as error_info:
                create_client(protected_server, "wrong-key").models.list(extra_headers=headers)
            assert error_info.value.code == code
        assert (
            "--port"
            in run_cli(
                "serve",
                model_directories["words"],
                "--port",
                protected_server.url.rpartition(":")[2],
                should_succeed=False,
            ).stderr
        )


def test_concurrent_requests_get_their_own_replies_and_are_not_logged(client, answers, capfd, caplog):
    def request_reply(question):
        return (
            client.chat.completions.create(model="bot", messages=build_user_messages(question), temperature=0)
            .choices[0]
            .message.content
        )

    with concurrent.futures.ThreadPoolExecutor(16) as executor:
        assert list(executor.map(request_reply, [*answers] * 20)) == [*answers.values()] * 20
    assert capfd.readouterr() == ("", "") and not [r for r in caplog.records if r.name.startswith("tercet")]


def test_client_disconnect_cancels_generation(server, monkeypatch):
    started, closed = threading.Event(), threading.Event()

    def iter_steps_forever(histories, seeds, settings, is_active):
        try:
            while True:
                started.set()
                yield [str]
        finally:
            closed.set()

    monkeypatch.setattr(server.registry.models["bot"].model, "iter_reply_steps", iter_steps_forever)
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", "/v1/chat/completions", json.dumps({"model": "bot", "messages": GREETING}))
    assert started.wait(60)
    connection.close()
    assert closed.wait(60)


def test_cancelling_a_row_does_not_change_the_other_replies(model_directories, answers):
    bot, questions = tercet.load(model_directories["bot"]), [[question] for question in answers]
    settings, polls = bot.parse_reply_options({"decode": "greedy"}), iter(range(10**6))
    *_, replies = bot.iter_reply_steps(questions, range(4), settings, lambda row: row != 1 or next(polls) < 2)
    assert [getattr(reply, "text", None) for reply in replies] == [
        a if i != 1 else None for i, a in enumerate(answers.values())
    ]

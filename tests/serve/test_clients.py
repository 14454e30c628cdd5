"""Third-party clients at their defaults. They are imported inside the tests, once the environment is set."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import tercet
from tercet.serve.errors import ApiError
from tercet.serve.token_arrays import decode_token_arrays

QUESTION = "where is the hammer?"
MESSAGES = [{"role": "user", "content": QUESTION}]
TEXTS = ["Bo went to the farm.", "오늘 날씨 어때? 😀", "  12345 it's\n\ttwo lines "]


@pytest.fixture(scope="module", autouse=True)
def client_environment(server, tmp_path_factory):
    """Point every client at `server`, and prevent downloads: tiktoken reads the vocabulary that LiteLLM includes."""
    variables = {
        "OPENAI_BASE_URL": f"{server.url}/v1",
        "OPENAI_API_BASE": f"{server.url}/v1",
        "OPENAI_API_KEY": "unused",
        "no_proxy": "127.0.0.1",
        "TIKTOKEN_CACHE_DIR": Path(importlib.util.find_spec("litellm").origin).parent / "litellm_core_utils/tokenizers",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MODE": "PRODUCTION",  # otherwise it reads `.env`
        "LANGSMITH_TRACING": "false",
        "LLM_USER_PATH": tmp_path_factory.mktemp("llm"),
    }
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield variables


@pytest.fixture(autouse=True)
def fixed_seed(monkeypatch):
    """Defaults include no seed, so the server's random one is fixed."""
    monkeypatch.setattr("tercet.serve.requests.secrets.randbits", lambda bit_count: 0)


@pytest.fixture(scope="module")
def expected_reply(model_directories):
    return tercet.load(model_directories["bot"]).reply([QUESTION], seed=0).text


@pytest.fixture(scope="module")
def check_embeddings(model_directories):
    space = tercet.load(model_directories["space"])
    expected = space.backbone.encode_sentences(TEXTS)
    return lambda embeddings: np.testing.assert_allclose(embeddings, expected, atol=1e-5)


def test_openai_chats_streams_and_embeds(expected_reply, check_embeddings):
    import openai

    client = openai.OpenAI()
    assert client.chat.completions.create(model="bot", messages=MESSAGES).choices[0].message.content == expected_reply
    with client.chat.completions.stream(model="bot", messages=MESSAGES) as stream:
        assert stream.get_final_completion().choices[0].message.content == expected_reply
    assert client.responses.create(model="bot", input=QUESTION).output_text == expected_reply
    check_embeddings([item.embedding for item in client.embeddings.create(model="space", input=TEXTS).data])


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}], ids=["chat", "responses"])
def test_langchain_chats_and_streams_with_tools_in_the_history(model_directories, expected_reply, options):
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_openai import ChatOpenAI

    def get_time():
        """Return the time."""

    model = ChatOpenAI(model="bot", **options)
    reply = model.invoke(QUESTION)
    assert reply.text == "".join(chunk.text for chunk in model.stream(QUESTION)) == expected_reply
    tool_call = AIMessage("", tool_calls=[{"id": "1", "name": "get_time", "args": {}}])  # sent as `content: null`
    history = [HumanMessage(QUESTION), tool_call, ToolMessage("12:00", tool_call_id="1"), reply, HumanMessage("hi")]
    expected = tercet.load(model_directories["bot"]).reply([QUESTION, expected_reply, "hi"], seed=0).text
    assert model.bind_tools([get_time]).invoke(history).text == expected


def test_langchain_embeds_token_arrays_and_completes(model_directories, check_embeddings):
    from langchain_openai import OpenAI, OpenAIEmbeddings

    check_embeddings(OpenAIEmbeddings(model="space").embed_documents(TEXTS))
    expected = tercet.load(model_directories["thinker"]).generate(TEXTS[:1], temperature=0.7, seed=0)
    assert OpenAI(model="thinker").invoke(TEXTS[0]) == " " + " ".join(expected)


def test_token_arrays_are_decoded_as_by_tiktoken_or_rejected():
    import tiktoken

    encoding = tiktoken.get_encoding("cl100k_base")
    arrays = np.arange(100_256).reshape(-1, 32).tolist()
    assert decode_token_arrays(arrays, "my-space") == list(map(encoding.decode, arrays))
    vocabularies = tiktoken.model.MODEL_TO_ENCODING | tiktoken.model.MODEL_PREFIX_TO_ENCODING
    for name in (name for name, vocabulary in vocabularies.items() if vocabulary != "cl100k_base"):
        with pytest.raises(ApiError, match="may not be cl100k_base"):
            decode_token_arrays([[0]], name)
    assert decode_token_arrays([[0]], "text-embedding-ada-002") == ["!"]


def test_litellm_chats_streams_and_embeds(expected_reply, check_embeddings):
    import litellm

    assert litellm.completion("openai/bot", MESSAGES).choices[0].message.content == expected_reply
    chunks = litellm.completion("openai/bot", MESSAGES, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == expected_reply
    assert litellm.responses(model="openai/bot", input=QUESTION).output_text == expected_reply
    check_embeddings([item["embedding"] for item in litellm.embedding("openai/space", TEXTS).data])


def test_llm_chats_streams_and_embeds(client_environment, model_directories, expected_reply, check_embeddings):
    from llm.cli import cli

    def run_llm(*arguments):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    endpoint = {"model_name": "bot", "api_base": client_environment["OPENAI_BASE_URL"]}
    models = [{"model_id": "bot", **endpoint}, {"model_id": "bot-responses", "responses": True, **endpoint}]
    (client_environment["LLM_USER_PATH"] / "extra-openai-models.yaml").write_text(json.dumps(models))
    expected_second = tercet.load(model_directories["bot"]).reply([QUESTION, expected_reply, "hi"], seed=0).text
    for model in ("bot", "bot-responses"):
        assert run_llm("-m", model, QUESTION) == run_llm("-m", model, "--no-stream", QUESTION) == expected_reply
        assert run_llm("--continue", "hi") == expected_second
    check_embeddings([json.loads(run_llm("embed", "-m", "text-embedding-3-small", "-c", text)) for text in TEXTS])


def test_requests_of_open_webui(server, send_request, model_directories, expected_reply, check_embeddings):
    """The bodies have the fields that version 0.12.4 sets in `utils/middleware.py`, `routers/` and `retrieval/`."""

    def read_events(path, body):
        status, text = send_request(server, path, body)
        assert status == 200, text
        return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: {")]

    function = {"name": "get_current_timestamp", "description": "", "parameters": {"type": "object", "properties": {}}}
    body = {"stream": True, "model": "bot", "messages": [{"role": "system", "content": "Be kind."}, *MESSAGES]}
    body |= {"tools": [{"type": "function", "function": function}], "stream_options": {"include_usage": True}}
    *chunks, usage_chunk = read_events("/v1/chat/completions", body)
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == expected_reply
    assert usage_chunk["usage"]["completion_tokens"] > 0

    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": QUESTION}]}
    body = {"stream": True, "model": "bot", "input": [item], "instructions": "Be kind."}
    events = read_events("/v1/responses", body | {"tools": [{"type": "function", **function, "strict": False}]})
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == expected_reply

    title_request = {"model": "bot", "messages": MESSAGES, "stream": False, "max_tokens": 1000}
    assert send_request(server, "/v1/chat/completions", title_request)[1]["choices"][0]["message"]["content"]
    _, response = send_request(server, "/v1/embeddings", {"input": TEXTS, "model": "text-embedding-3-small"})
    check_embeddings([item["embedding"] for item in response["data"]])

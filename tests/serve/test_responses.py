"""`/v1/responses` through the official client, whose types also validate each object and event."""

import itertools

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

import tercet
from tercet.errors import InputError

QUESTION, ANSWER = "where is the hammer?", "it is in the shed."


def test_response_has_the_reply_and_the_usage_of_a_chat_completion(client):
    tools = [{"type": "function", "name": "get_time", "parameters": None, "strict": False}]
    response = client.responses.create(
        model="bot",
        input=QUESTION,
        instructions="Be kind.",
        temperature=0,
        tools=tools,
        metadata={"a": "b"},
        store=True,
    )
    Response.model_validate(response.to_dict())
    assert (response.output_text, response.status, response.metadata) == (ANSWER, "completed", {"a": "b"})
    messages = [{"role": "user", "content": QUESTION}]
    usage = client.chat.completions.create(model="bot", messages=messages, temperature=0).usage
    assert (response.usage.input_tokens, response.usage.output_tokens) == (usage.prompt_tokens, usage.completion_tokens)


@pytest.mark.parametrize("model", ["bot", "thinker"])
def test_output_can_be_sent_back_as_history(client, model_directories, model):
    first = client.responses.create(model=model, input=QUESTION, temperature=0)
    items = [
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": QUESTION},
        {"type": "reasoning", "id": "rs_1", "summary": []},
        {"type": "function_call", "call_id": "1", "name": "get_time", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "12:00"},
        *first.output,
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "오늘 날씨 어때?"}]},
    ]
    second = client.responses.create(model=model, input=items, extra_body={"seed": 5, "candidates": 3})
    turns = [QUESTION, first.output_text, "오늘 날씨 어때?"]
    assert second.output_text == tercet.load(model_directories[model]).reply(turns, seed=5, candidates=3).text


def test_stream_has_openais_sequence_of_events(client):
    events = list(client.responses.create(model="bot", input=QUESTION, temperature=0, stream=True))
    for event in events:
        pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [name.removeprefix("response.") for name, _ in itertools.groupby(event.type for event in events)] == [
        *("created", "in_progress", "output_item.added", "content_part.added", "output_text.delta"),
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == ANSWER and len(deltas) > 1
    with client.responses.stream(model="bot", input=QUESTION, temperature=0) as stream:
        assert stream.get_final_response().output_text == ANSWER


def test_truncated_response_is_incomplete(client):
    parameters = {"model": "bot", "input": QUESTION, "temperature": 0, "max_output_tokens": 2}
    *_, last_event = client.responses.create(**parameters, stream=True)
    assert last_event.type == "response.incomplete"
    for response in (client.responses.create(**parameters), last_event.response):
        assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert response.usage.output_tokens == 2 and ANSWER.startswith(response.output_text)


def test_error_during_a_stream_raises_in_the_client(client, server, monkeypatch):
    def iter_failing_steps(*arguments):
        yield [lambda: "it "]
        raise InputError("Invalid history.")

    monkeypatch.setattr(server.registry.models["bot"].model, "iter_reply_steps", iter_failing_steps)
    stream = client.responses.create(model="bot", input=QUESTION, stream=True)
    with pytest.raises(openai.APIError, match="Invalid history"):
        list(stream)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("previous_response_id", "resp_1"),
        ("conversation", "conv_1"),
        ("prompt", {"id": "pmpt_1"}),
        ("background", True),
        ("text", {"format": {"type": "json_object"}}),
        ("reasoning", {"effort": "high"}),
        ("truncation", "disabled"),
        ("include", ["message.output_text.logprobs"]),
        ("tool_choice", "required"),
        ("input", [{"id": "msg_1"}, {"role": "user", "content": QUESTION}]),
        ("input", [{"role": "user", "content": [{"type": "input_image", "file_id": "1", "detail": "auto"}]}]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_unsupported_parameter_is_named(client, name, value):
    with pytest.raises(openai.BadRequestError, match=name) as error_info:
        client.responses.create(**{"model": "bot", "input": QUESTION, name: value})
    assert error_info.value.param == name

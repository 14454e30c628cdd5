"""Tools and their history, penalties, and the sizes and inputs of embeddings, through the official client."""

from collections import Counter

import numpy as np
import openai
import pytest

import tercet
from tercet.serve.generation import create_reply_jobs
from tercet.serve.messages import Message, build_turns
from tercet.serve.requests import ChatRequest

QUESTION = {"role": "user", "content": "where is the hammer?"}
TOOL = {"type": "function", "function": {"name": "get_time", "parameters": {"type": "object", "properties": {}}}}


@pytest.mark.parametrize(
    "parameters",
    [
        {"tools": [TOOL]},
        {"tools": [TOOL], "tool_choice": "auto", "parallel_tool_calls": True},
        {"tools": [TOOL], "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [TOOL]}}},
        {"functions": [TOOL["function"]], "function_call": "none"},
        {"metadata": {"chat": "7"}, "store": True, "service_tier": "flex", "prompt_cache_retention": "24h"},
    ],
    ids=lambda parameters: ",".join(parameters),
)
def test_optional_capabilities_are_declined(client, answers, parameters):
    [choice] = client.chat.completions.create(model="bot", messages=[QUESTION], temperature=0, **parameters).choices
    assert (choice.message.content, choice.message.tool_calls) == (answers[QUESTION["content"]], None)


@pytest.mark.parametrize(
    "tool_choice",
    [
        "required",
        {"type": "function", "function": {"name": "get_time"}},
        {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [TOOL]}},
    ],
    ids=["required", "named", "allowed"],
)
def test_required_tool_call_is_rejected(client, tool_choice):
    with pytest.raises(openai.BadRequestError) as error_info:
        client.chat.completions.create(model="bot", messages=[QUESTION], tools=[TOOL], tool_choice=tool_choice)
    assert error_info.value.param == "tool_choice"


def test_history_keeps_only_the_text_of_the_user_and_the_assistant():
    messages = [Message("user", "hi"), Message("assistant"), Message("tool", "12:00"), Message("assistant", "noon")]
    messages += [Message("user", "ok\nthanks"), Message("assistant", " "), Message("user", "bye"), Message("system")]
    assert build_turns(messages, "messages") == ["hi", "noon", "ok\nthanks\nbye"]


def test_name_of_the_last_message_is_passed_and_omitted_sampling_parameters_are_not(server):
    request = ChatRequest(model="bot", messages=[Message("user", "hi", "Ann"), Message("user", "hello", "보라")])
    [job] = create_reply_jobs(server.registry.models["bot"], request, {})
    assert job.options["user_name"] == "보라" and not job.options.keys() & {"top_p", "temperature"}


@pytest.mark.parametrize("model", ["bot", "thinker"])
@pytest.mark.parametrize("name", ["frequency_penalty", "presence_penalty"])
def test_penalty_changes_the_repetition_of_a_reply_as_in_the_python_api(client, model_directories, model, name):
    options = {"decode": "sample", "repetition_guard": False, "top_k": 0}
    options |= {"min_tokens": 30} if model == "bot" else {"sentences": 4, "drafts": 1}
    sampling, python_model = {"temperature": 2, "max_tokens": 40, "seed": 1}, tercet.load(model_directories[model])
    distinct_fractions = []
    for penalty in (-2, 2):
        choices = client.chat.completions.create(
            model=model, messages=[QUESTION], n=8, extra_body=options, **sampling, **{name: penalty}
        ).choices
        histories, texts = [[QUESTION["content"]]] * 8, [choice.message.content for choice in choices]
        assert texts == [r.text for r in python_model.reply_batch(histories, **options, **sampling, **{name: penalty})]
        counts = list(map(Counter, python_model.tokenizer.encode_texts(texts)))
        distinct_fractions.append(sum(map(len, counts)) / sum(map(Counter.total, counts)))
    assert distinct_fractions[0] < distinct_fractions[1] - 0.03


@pytest.mark.parametrize(("model", "text"), [("words", "cat"), ("space", "Bo went to the farm.")])
def test_fewer_dimensions_truncate_the_embedding_and_keep_its_norm(client, model, text):
    complete = np.array(client.embeddings.create(model=model, input=text).data[0].embedding)
    [item] = client.embeddings.create(model=model, input=text, dimensions=7).data
    expected = complete[:7] / np.linalg.norm(complete[:7]) * np.linalg.norm(complete)
    np.testing.assert_allclose(item.embedding, expected, atol=1e-6)


def test_more_dimensions_are_zeros_and_not_part_of_the_token_code(client):
    semantic = client.embeddings.create(model="space", input="Bo ran.").data[0].embedding
    [item] = client.embeddings.create(model="space", input="Bo ran.", dimensions=1023).data
    assert item.embedding == semantic + [0] * (1023 - len(semantic))


def test_text_beyond_the_encoders_limit_is_embedded_completely(client):
    farm, drill = "Bo went to the farm. " * 200, "The drill was red. " * 200
    response = client.embeddings.create(model="space", input=[farm + drill, farm + farm, drill + drill])
    mixed, farms, drills = (np.array(item.embedding) for item in response.data)
    assert response.usage.total_tokens > 6000 and np.linalg.norm(mixed) == pytest.approx(1, abs=1e-5)
    assert max(np.linalg.norm(mixed - farms), np.linalg.norm(mixed - drills)) < 0.75 * np.linalg.norm(farms - drills)


def test_token_arrays_are_cl100k_base(client):
    tokens = [83, 1609, 5963, 374, 2294, 0]  # from the token-counting example in OpenAI's cookbook
    expected = client.embeddings.create(model="space", input="tiktoken is great!").data
    assert client.embeddings.create(model="space", input=tokens).data == expected
    assert client.embeddings.create(model="text-embedding-3-small", input=[tokens]).data == expected
    with pytest.raises(openai.BadRequestError, match="may not be cl100k_base"):
        client.embeddings.create(model="gpt2", input=tokens)

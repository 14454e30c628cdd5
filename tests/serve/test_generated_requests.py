"""A seeded property test: no request gets status 500, and each gets a complete response."""

import copy
import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import tercet
from tercet.serve.adapters import CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES, THINK, WORDS

REQUEST_COUNT, SEED = 2000, int(os.environ.get("FUZZ_SEED", 0))
TEXTS = ["cat", "Bo went to the farm.", "where is the hammer?", "오늘 날씨 어때?", "red plum. The goat was brown."]
EDGE_TEXTS = ["", " ", "\n", "\0", "\u200b", "\ufffd", "\ud800", "😀" * 40, "<|endoftext|>", "{{ 1 }}", "a" * 2001, "…"]
EDGE_NUMBERS = [0, -1, 1, 2, 0.5, -0.0, 1e-320, 1e-30, 1e30, 1e308, 2**32, 2**63 - 1, -(2**63), 2**64, 10**400]
WRONG_VALUES = [None, True, False, [], {}, [[]], [None], {"a": {}}, float("nan"), *EDGE_TEXTS[:3], *EDGE_NUMBERS[:3]]
TOOL = {"type": "function", "function": {"name": "f"}}
SAMPLING_VALUES = {
    "temperature": [0, 0.7, 2],
    "top_p": [0, 0.5, 1],
    "n": [1, 2],
    "max_tokens": [1, 2, 8, 4096],
    "stop": ["the", [".", "\n"]],
    "seed": [0, 7],
    "stream": [True, False],
    "stream_options": [{"include_usage": True}],
    "frequency_penalty": [0, -2, 2],
    "presence_penalty": [0, -2, 2],
    "tools": [[TOOL]],
    "tool_choice": ["auto", "required", TOOL, {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}],
    "metadata": [{"a": "b"}],
    "store": [True],
}
VALUES_BY_ROUTE = {
    CHAT: SAMPLING_VALUES | {"max_completion_tokens": [3], "response_format": [{"type": "text"}]},
    RESPONSES: SAMPLING_VALUES | {"max_output_tokens": [3], "text": [{"format": {"type": "text"}}], "include": [[]]},
    COMPLETIONS: SAMPLING_VALUES | {"echo": [True], "prompt": [TEXTS[:2], ""]},
    EMBEDDINGS: {
        "encoding_format": ["base64"],
        "dimensions": [1, 16, 100, 1024],
        "input": [[4719], [[4719], [0, 127]]],
    },
    THINK: {},
    WORDS: {"negative": [["dog"], ["cat"]], "top": [1, 100]},
}
EXTRA_VALUES = {  # any other allowed field gets a number or a boolean
    "decode": ["mmi", "beam", "sample", "greedy", "unknown"],
    "solver": ["ddim", "dpm"],
    "pins": [{"0": TEXTS[1]}, {"-1": TEXTS[3], "1": TEXTS[0]}, {"x": TEXTS[0]}],
    "toward": [TEXTS[0], TEXTS[1:3]],
    "away": [TEXTS[0], TEXTS[1:3]],
    "guide": ["joy"],
}


@pytest.fixture(scope="module")
def baseline_directory(stories_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("served") / "baseline"
    tercet.train_baseline(stories_file, directory, base="scratch-tiny", epochs=1)
    return directory


@pytest.fixture(scope="module")
def complete_server(model_directories, baseline_directory, reasoner_directory):
    """A server with a model of every kind."""
    with tercet.Server([*model_directories.values(), baseline_directory, reasoner_directory], port=0) as server:
        yield server


def build_body(rng, route, model, plan):
    """Return a body with random optional fields, which are valid or close to it."""
    text, earlier_text = rng.choices(TEXTS, k=2)
    history = [{"role": "user", "content": earlier_text}, {"role": "assistant", "content": rng.choice([None, text])}]
    messages = [*history * rng.randrange(2), {"role": "user", "content": [{"type": "text", "text": text}]}]
    body = {
        CHAT: {"messages": messages, "max_tokens": 8},
        RESPONSES: {"input": rng.choice([text, messages]), "max_tokens": 8},
        COMPLETIONS: {"prompt": text},
        EMBEDDINGS: {"input": rng.choice([text, [text, earlier_text]])},
        THINK: rng.choice([{"prompt": text}, {"plan": plan}]),
        WORDS: {"positive": rng.sample(["cat", "plum", "red"], rng.randint(1, 3))},
    }[route] | {"model": model.name}
    allowed_fields = model.allowed_fields.get(route, set())
    body |= {name: 2 for name in ("sentences", "steps", "drafts", "plans") if name in allowed_fields}  # for speed
    values = {name: EXTRA_VALUES.get(name, [0, 1, 2, 3, 0.5, True, False]) for name in sorted(allowed_fields)}
    values |= VALUES_BY_ROUTE[route]
    names = rng.sample(list(values), min(len(values), rng.randrange(4)))
    return copy.deepcopy(body | {name: rng.choice(values[name]) for name in names})


def mutate_value(rng, value):
    """Return `value` with one random part replaced, by an edge case of its own type or by another type."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = mutate_value(rng, value[key])
        return value
    edge_cases = EDGE_TEXTS if isinstance(value, str) else EDGE_NUMBERS
    return copy.deepcopy(rng.choice(edge_cases if rng.random() < 0.7 else WRONG_VALUES))


def generate_request(rng, models, plan):
    """Return a method, a path and a body."""
    if rng.random() < 0.05:
        name = rng.choice([*(model.name for model in models), "", "%00", "%ff", "%2F", "a" * 3000])
        path = rng.choice(["/", "/v1/", "/v1/models/", "/api/report/", f"{RESPONSES}/"]) + name
        return rng.choice(["GET"] * 5 + ["HEAD", "POST", "DELETE", "OPTIONS"]), path, None
    route = rng.choice(list(VALUES_BY_ROUTE))
    model = rng.choice([model for model in models if route in model.allowed_fields or rng.random() < 0.03])
    body = build_body(rng, route, model, plan)
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        body = mutate_value(rng, body)
    data = json.dumps(body).encode()
    if rng.random() < 0.1:
        position, depth = rng.randrange(len(data)), rng.choice([100, 5000, 100_000])
        corrupt_data = data[:position] + rng.randbytes(1) + data[position + 1 :]
        data = rng.choice([data[:position], corrupt_data, data.replace(b": 2", b":" + b"[" * depth + b"]" * depth, 1)])
    return "POST", route, data


def is_valid_response(method, status, response):
    if status >= 400:
        return status in (400, 403, 404, 405, 413) and (method == "HEAD" or bool(response["error"]["message"]))
    if method == "POST" and status == 200 and isinstance(response, str):
        last_data = response.strip().rpartition("\n")[2].removeprefix("data: ")
        event = {} if last_data == "[DONE]" else json.loads(last_data)
        event_type = event.get("error", event).get("type")
        return not event or event_type in ("response.completed", "response.incomplete", "invalid_request_error")
    items = response.get("data", ()) if isinstance(response, dict) else ()
    return not any(None in item["embedding"] for item in items if isinstance(item.get("embedding"), list))  # NaN


def test_no_request_fails_the_server(complete_server, send_request):
    rng, models = random.Random(SEED), list(complete_server.registry.models.values())
    plan = msgspec.to_builtins(complete_server.registry.models["thinker"].model.plan(TEXTS[1:2], sentences=2))
    requests = [generate_request(rng, models, plan) for _ in range(REQUEST_COUNT)]
    with ThreadPoolExecutor(4) as executor:  # concurrent, so that valid and invalid requests share batches
        results = list(executor.map(lambda r: (*r, *send_request(complete_server, r[1], r[2], r[0])), requests))
    failures = [
        (path, data, status)
        for method, path, data, status, response in results
        if not is_valid_response(method, status, response)
    ]
    assert failures == []
    counts = Counter((path, status) for _, path, _, status, _ in results)
    assert min(counts[route, status] for route in VALUES_BY_ROUTE for status in (200, 400)) >= 30, counts

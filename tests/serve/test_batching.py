"""Continuous batching, warm-up and imports of a running server."""

import concurrent.futures
import http.client
import json

import tercet
from tercet.serve.embeddings import EmbeddingJob
from tercet.serve.generation import create_reply_jobs
from tercet.serve.requests import ChatRequest, EmbeddingRequest, Message
from tercet.serve.worker import Worker


def request_reply(server, question, **fields):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    body = {"model": "bot", "messages": [{"role": "user", "content": question}], **fields}
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    response = json.loads(connection.getresponse().read())
    return response["error"]["param"] if "error" in response else response["choices"][0]["message"]["content"]


def test_concurrent_requests_keep_their_own_settings_and_an_invalid_one_fails_alone(server, model_directories, answers):
    requests = [
        (question, {"decode": decode, "seed": seed, "temperature": 0.5 + seed / 2, "max_tokens": 5 + 4 * seed})
        for question in answers
        for seed, decode in enumerate(["sample", "mmi", "sample", "sample"])
    ]
    model = tercet.load(model_directories["bot"])
    expected = [model.reply([question], **fields).text for question, fields in requests]
    requests.insert(5, ("hi", {"decode": "sample", "min_tokens": 9, "max_tokens": 8}))
    expected.insert(5, "min_tokens")
    with concurrent.futures.ThreadPoolExecutor(len(requests)) as executor:
        assert list(executor.map(lambda item: request_reply(server, item[0], **item[1]), requests)) == expected


def test_request_joins_the_running_batch_at_the_next_token(server, monkeypatch):
    served_model, worker = server.registry.models["bot"], Worker(capacity=2)
    runner, batch_sizes = served_model.model.engine.runner, []
    compute_residuals, results = runner.compute_residuals, [concurrent.futures.Future() for _ in range(2)]

    def submit_request(result, token_count, temperature):
        messages = [Message("user", f"{token_count} tokens")]
        request = ChatRequest(model="bot", messages=messages, max_tokens=token_count, temperature=temperature, seed=0)
        [job] = create_reply_jobs(served_model, request, {"decode": "sample", "min_tokens": token_count})
        job.send_event = lambda event, is_last: result.set_result(event)
        worker.submit_jobs([job])

    def compute_and_record(chunks):
        batch_sizes.append(len(chunks))
        if len(batch_sizes) == 3:
            submit_request(results[1], 6, 1.5)
        return compute_residuals(chunks)

    monkeypatch.setattr(runner, "compute_residuals", compute_and_record)
    submit_request(results[0], 20, 0.5)
    assert [result.result(60).finish_reason for result in results] == ["length"] * 2
    worker.stop_thread()
    assert batch_sizes[:9] == [1, 1, 1] + [2] * 6


def test_long_list_is_embedded_in_steps_and_blocks_no_short_request(server):
    served_model = server.registry.models["words"]
    long_job, *short_jobs = (
        EmbeddingJob(served_model, EmbeddingRequest(model="words", input=texts))
        for texts in (["cat " * 500] * 10, "cat", "dog")
    )
    assert long_job.batch_key != short_jobs[0].batch_key == short_jobs[1].batch_key
    bodies = []
    long_job.send_event = lambda body, is_last: bodies.append(body)
    assert len(list(long_job.iter_steps([long_job]))) == 5 and len(bodies[0]["data"]) == 10


def test_serving_a_bot_and_word_vectors_needs_no_torch_and_loads_nothing_late(model_directories, run_python):
    program = """
import http.client, json, sys, tercet
with tercet.Server(sys.argv[1:], port=0) as server:
    assert "engine" in vars(server.registry.models["bot"].model.backward_model)
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    for path, body in [
        ("/v1/chat/completions", {"model": "bot", "messages": [{"role": "user", "content": "hi"}]}),
        ("/v1/embeddings", {"model": "words", "input": "cat"}),
        ("/api/words", {"model": "words", "positive": ["cat"]}),
    ]:
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        assert (response.status, bool(response.read())) == (200, True)
print(sorted({"torch", "transformers"} & sys.modules.keys()))
"""
    assert run_python("-c", program, model_directories["bot"], model_directories["words"]).strip() == "[]"

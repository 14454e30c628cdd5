"""The server on loopback: latency against the Python call, and 2,000 mixed requests."""

import concurrent.futures
import contextlib
import functools
import http.client
import json
import re
import select
import statistics
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, TERCET_COMMAND, parse_arguments, time_call
from tercet.corpus.documents import iter_documents

_thread_state = threading.local()


def post_request(address, path, **body):
    """Return the text or the first embedding of the response. Each thread reuses one connection."""
    connection = vars(_thread_state).setdefault(address, http.client.HTTPConnection(address))
    if connection.sock and select.select([connection.sock], [], [], 0)[0]:  # the server closed it while it was idle
        connection.close()
    connection.request("POST", f"/v1/{path}", json.dumps(body))
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    if body.get("stream"):
        return "".join(json.loads(event[6:])["choices"][0]["delta"]["content"] for event in text.split("\n\n")[:-2])
    result = json.loads(text)
    if "data" in result:
        return result["data"][0]["embedding"]
    return result["choices"][0].get("text") or result["choices"][0]["message"]["content"]


@contextlib.contextmanager
def start_server(models):
    """Run `tercet serve`, and yield its address and process ID once it is ready."""
    command = [*TERCET_COMMAND, "serve", *map(str, models), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if match := re.match(r"Serving .* at http://([^,]+)", line):
                    yield match[1], server.pid
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("tercet serve did not start.")
        finally:
            server.terminate()


def time_concurrent_calls(thread_count, function, items):
    with concurrent.futures.ThreadPoolExecutor(thread_count) as executor:
        return time_call(lambda: list(executor.map(function, items)))


@dataclass(frozen=True)
class Client:
    """In each request, `index` selects the prompt and is also the seed."""

    address: str
    chat_name: str
    thinker_name: str
    prompts: list[str]

    def request_reply(self, index, **options):
        messages = [{"role": "user", "content": self.prompts[index]}]
        body = {"model": self.chat_name, "messages": messages, "seed": index}
        return post_request(self.address, "chat/completions", **body, **options)

    def request_story(self, index, **options):
        body = {"model": self.thinker_name, "prompt": self.prompts[index], "seed": index}
        return post_request(self.address, "completions", **body, **options).strip()

    def request_embedding(self, model_name, text):
        return post_request(self.address, "embeddings", model=model_name, input=text)


def measure_latency(client, chat, thinker):
    prompts = client.prompts
    cases = {
        "a sampled reply": (
            functools.partial(client.request_reply, decode="sample"),
            lambda index: chat.reply([prompts[index]], decode="sample", seed=index).text,
            40,
        ),
        "a reply by MMI": (client.request_reply, lambda index: chat.reply([prompts[index]], seed=index).text, 8),
        "a story": (
            functools.partial(client.request_story, sentences=4),
            lambda index: " ".join(thinker.generate([prompts[index]], sentences=4, seed=index)),
            8,
        ),
    }
    for name, (call_server, call_python, count) in cases.items():
        runs = [(*time_call(call_server, index), *time_call(call_python, index)) for index in range(count + 1)]
        server_seconds, server_texts, python_seconds, python_texts = zip(*runs[1:], strict=True)  # without the warm-up
        ratio = np.median(np.divide(server_seconds, python_seconds))
        match_count = sum(actual == expected for actual, expected in zip(server_texts, python_texts, strict=True))
        print(
            f"{name}: {statistics.median(server_seconds):.3f} s, {ratio:.2f} times Python's; "
            f"{match_count} of {count} identical"
        )


def measure_mixed_load(client, words, request_count, server_pid):
    """Compare each response with that of the same request in isolation. Rounding in a batch can change a sample."""
    request_types = [
        functools.partial(client.request_reply, decode="sample", max_tokens=8),
        functools.partial(client.request_reply, stream=True, decode="sample", max_tokens=8),
        functools.partial(client.request_story, sentences=1, drafts=1),
        lambda index: client.request_embedding(client.thinker_name, client.prompts[index]),
        lambda index: client.request_embedding("words", words[index]),
    ]
    cases = [(type_index, index) for type_index in range(len(request_types)) for index in range(40)]

    def send_case(case):
        type_index, index = case
        return request_types[type_index](index)

    expected = dict(zip(cases, time_concurrent_calls(1, send_case, cases)[1], strict=True))
    mismatches, resident_mb, total_seconds = [], [], 0
    for case_indices in np.array_split(np.random.default_rng(0).integers(len(cases), size=request_count), 4):
        batch = [cases[index] for index in case_indices]
        seconds, responses = time_concurrent_calls(32, send_case, batch)
        mismatches += [
            (case, actual) for case, actual in zip(batch, responses, strict=True) if actual != expected[case]
        ]
        status = Path(f"/proc/{server_pid}/status").read_text()
        resident_mb.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1024)
        total_seconds += seconds
    print(f"{request_count} mixed requests in {total_seconds:.0f} s; MB by quarter {resident_mb}")
    print(f"{sum(actual in expected.values() for _, actual in mismatches)} received the response to another request")
    for type_index in range(len(request_types)):
        pairs = [(str(expected[case])[:70], str(actual)[:70]) for case, actual in mismatches if case[0] == type_index]
        examples = list(dict.fromkeys(pairs))[:4]
        print(f"request type {type_index}: {len(pairs)} differ from the response in isolation", *examples)


def main():
    options = parse_arguments(
        __doc__, chat="models/chat15", thinker="models/separate", requests=2000, parts=["speed", "mixed"]
    )
    prompts = [document.turns[0] for document in iter_documents(options.data / "dialogue/valid.jsonl.gz")]
    vectors = tercet.WordVectors.train(options.data / "dialogue/train.jsonl.gz")
    vectors.save(SCRATCH_DIRECTORY / "words", force=True)
    chat, thinker = tercet.load(options.chat), tercet.load(options.thinker)
    with start_server([options.chat, options.thinker, SCRATCH_DIRECTORY / "words"]) as (address, pid):
        client = Client(address, Path(options.chat).name, Path(options.thinker).name, prompts)
        if "speed" in options.parts:
            measure_latency(client, chat, thinker)
        if "mixed" in options.parts:
            measure_mixed_load(client, vectors.words, options.requests, pid)


if __name__ == "__main__":
    main()

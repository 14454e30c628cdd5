"""`tercet serve` against llama-server with eight slots, and a short request beside a long one."""

import contextlib
import functools
import http.client
import json
import sys
import time
from pathlib import Path

import numpy as np

import tercet
from benchmarks.harness import time_call
from benchmarks.llama.inputs import FIXED_LENGTH, FLASH_ATTENTION_MODES, THREAD_COUNT, export_gguf
from benchmarks.peer_servers import start_llama_server
from benchmarks.serve import post_request, start_server, time_concurrent_calls

CLIENT_COUNT, MAX_REPLY_TOKENS = 8, 64
SAMPLING = {"temperature": 0.8, "top_k": 10, "top_p": 1}
SHORT_REQUEST_COUNT = 5  # for each long request


def build_messages(turns):
    return [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]


def build_requests(bot, dialogues, count):
    """Return bodies for histories of one or three turns. `max_tokens` is the length of the dialogue's next turn."""
    model, requests = tercet.load(bot).forward_model, []
    for index, dialogue in enumerate([dialogue for dialogue in dialogues if len(dialogue.turns) > 3][:count]):
        *turns, reply = dialogue.turns[: 2 + index % 2 * 2]
        length = int(np.clip(len(model.encode_texts([reply])[0]), 1, MAX_REPLY_TOKENS))
        requests.append({"model": bot.name, "messages": build_messages(turns), "max_tokens": length, "seed": index})
    return requests


def measure_reply_rate(address, bodies):
    """Return the replies per second. The first request of each client is a warm-up."""

    def request_reply(body):
        return post_request(address, "chat/completions", **body, **SAMPLING)

    time_concurrent_calls(CLIENT_COUNT, request_reply, bodies[:CLIENT_COUNT])
    return len(bodies[CLIENT_COUNT:]) / time_concurrent_calls(CLIENT_COUNT, request_reply, bodies[CLIENT_COUNT:])[0]


def time_beside_request(address, path, body, send_short_request, delay_seconds):
    """Time the short request, `delay_seconds` after the long one. Return None if the long one ended before it."""
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:  # closing cancels the long request
        connection.request("POST", f"/v1/{path}", json.dumps(body))
        time.sleep(delay_seconds)
        seconds = time_call(send_short_request)[0]
        connection.sock.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            connection.sock.recv(1)
            return None
    return seconds


def build_long_requests(options, dialogues):
    """Return the path and the body of each kind of long request."""
    reply = {"model": options.bot.name, "messages": build_messages(dialogues[0].turns[:1]), "seed": 0}
    history = build_messages([turn for dialogue in dialogues for turn in dialogue.turns][:41])
    long_limits = {"min_tokens": 128, "max_tokens": 128}
    bodies = {
        "a reply of 128 tokens": reply | long_limits | {"decode": "sample"},
        "64 beams": reply | long_limits | {"decode": "beam", "beams": 64},
        "MMI over a full window": reply | {"messages": history, "max_tokens": 4, "candidates": 64},
    }
    requests = {name: ("chat/completions", body) for name, body in bodies.items()}
    if options.thinker:
        plan = {"model": Path(options.thinker).name, "prompt": "It was late.", "sentences": 32, "plans": 64}
        requests["64 plans of 32 sentences"] = "completions", plan
    return requests


def measure_short_requests(address, options, dialogues):
    body = {"model": options.bot.name, "messages": build_messages(["Hi! How are you?"]), "decode": "greedy"}
    send_request = functools.partial(post_request, address, "chat/completions", **body, **FIXED_LENGTH)
    alone_seconds = np.median([time_call(send_request)[0] for _ in range(SHORT_REQUEST_COUNT + 1)][1:])
    print(f"A greedy reply of 20 tokens takes {alone_seconds:.3f} s alone. As a multiple of that, beside")
    for name, request in build_long_requests(options, dialogues).items():
        delays = alone_seconds * np.linspace(0.5, 4, SHORT_REQUEST_COUNT)
        durations = [time_beside_request(address, *request, send_request, delay) for delay in delays]
        if not (ratios := [seconds / alone_seconds for seconds in durations if seconds]):
            sys.exit(f"The request for {name} failed, or was not long.")
        print(f"  {name}: median {np.median(ratios):.2f}, maximum {max(ratios):.2f} of {len(ratios)}")


def run_benchmark(options, dialogues):
    requests = build_requests(options.bot, dialogues, options.replies + CLIENT_COUNT)
    lengths, peer_rates = [request["max_tokens"] for request in requests[CLIENT_COUNT:]], []
    print(
        f"{len(lengths)} sampled replies of {min(lengths)} to {max(lengths)} tokens, {np.mean(lengths):.0f} on average"
    )
    for mode in FLASH_ATTENTION_MODES:
        arguments = "-t", THREAD_COUNT, "-np", CLIENT_COUNT, "-c", 512 * CLIENT_COUNT, "-fa", mode
        with start_llama_server(options.llama / "llama-server", export_gguf(options.bot), *arguments) as peer:
            bodies = [request | {"ignore_eos": True, "min_p": 0} for request in requests]
            peer_rates.append(measure_reply_rate(f"127.0.0.1:{peer.port}", bodies))
    start = time.perf_counter()
    with start_server([options.bot, *filter(None, [options.thinker])]) as (address, _):
        ready_seconds = time.perf_counter() - start
        body = {"model": options.bot.name, "messages": build_messages(["Good morning!"]), "seed": 0}
        first, second = (time_call(post_request, address, "chat/completions", **body)[0] for _ in range(2))
        print(f"Tercet is ready in {ready_seconds:.1f} s; first MMI reply {first:.2f} s, repeated {second:.2f} s")
        rate = measure_reply_rate(address, [r | {"decode": "sample", "min_tokens": r["max_tokens"]} for r in requests])
        print(f"Replies/s to eight clients: {rate:.1f} against {max(peer_rates):.1f} ({rate / max(peer_rates):.2f}x)")
        measure_short_requests(address, options, dialogues)

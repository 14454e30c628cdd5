"""Tokens per second against llama-bench, without sampling: prefill of a history, and 20 tokens decoded after it."""

import json
import statistics

import numpy as np

from benchmarks.harness import measure_process, time_call
from benchmarks.llama.inputs import FLASH_ATTENTION_MODES, REPLY_TOKENS, THREAD_COUNT, export_gguf
from tercet.engines import load_causal_model


def measure_llama_rates(name, options):
    """Return the median rate by phase and history length."""
    command = [options.llama / "llama-bench", "-m", export_gguf(name), "-t", THREAD_COUNT, "-r", options.runs]
    command += ["-fa", ",".join(FLASH_ATTENTION_MODES), "-o", "json"]
    lengths, rates = ",".join(map(str, options.lengths)), {}
    phases = {"prefill": ["-p", lengths, "-n", 0], "decoding": ["-p", 0, "-n", REPLY_TOKENS, "-d", lengths]}
    for phase, arguments in phases.items():
        for result in json.loads(measure_process(command + arguments).output):
            key = phase, result["n_prompt"] + result["n_depth"]
            rates[key] = max(rates.get(key, 0), statistics.median(result["samples_ts"]))
    return rates


def measure_tercet_rates(model, length, run_count):
    """Return the median rate by phase. The tokens are random, as in llama-bench."""
    rng, rates = np.random.default_rng(0), []

    def decode_tokens(batch, tokens):
        for token in tokens:
            batch.append_tokens([0], [token])
            assert len(batch.logits)

    for _ in range(run_count + 1):
        tokens = rng.integers(model.vocabulary_size, size=length + REPLY_TOKENS).tolist()
        model.engine.clear_prefix_cache()
        enqueue_seconds, batch = time_call(model.engine.prefill_batch, [tokens[:length]])
        prefill_seconds = enqueue_seconds + time_call(getattr, batch, "logits")[0]
        rates.append((length / prefill_seconds, REPLY_TOKENS / time_call(decode_tokens, batch, tokens[length:])[0]))
    return dict(zip(("prefill", "decoding"), np.median(rates[1:], axis=0), strict=True))


def run_benchmark(options, dialogues):
    for name in options.models:
        model, peer_rates = load_causal_model(name, "cpu", "int8"), measure_llama_rates(name, options)
        print(name)
        for length in options.lengths:
            cells = [
                f"{phase} {rate:.0f} against {peer_rates[phase, length]:.0f} ({rate / peer_rates[phase, length]:.2f}x)"
                for phase, rate in measure_tercet_rates(model, length, options.runs).items()
            ]
            print(f"  {length:>3} tokens: {', '.join(cells)}")

"""A complete process for one reply of 20 tokens, against llama-completion: medians, after one run that is not timed."""

import statistics

import tercet
from benchmarks.harness import TERCET_COMMAND, measure_process
from benchmarks.llama.inputs import FLASH_ATTENTION_MODES, REPLY_TOKENS, THREAD_COUNT, export_gguf

MESSAGE = "Hi! What are you studying this semester?"


def measure_command(command, run_count):
    """Return the median seconds and the highest peak memory in MB."""
    runs = [measure_process(command) for _ in range(run_count + 1)][1:]
    return statistics.median(run.seconds for run in runs), max(run.peak_mb for run in runs)


def run_benchmark(options, dialogues):
    layout = tercet.load(options.bot).layout
    prompt = layout.tokenizer.decode(layout.build_prompt([MESSAGE], 256)[0])
    command = [options.llama / "llama-completion", "-m", export_gguf(options.bot), "-p", prompt, "-n", REPLY_TOKENS]
    command += ["-t", THREAD_COUNT, "-c", 256, "--temp", 0, "--ignore-eos", "-no-cnv", "--no-warmup", "--fit", "off"]
    run_count = 2 * options.runs + 1
    peer_seconds, peer_mb = min(measure_command([*command, "-fa", mode], run_count) for mode in FLASH_ATTENTION_MODES)
    print(f"llama.cpp, greedy: {peer_seconds:.2f} s, {peer_mb:.0f} MB")
    for decode in ("greedy", "mmi"):
        command = [*TERCET_COMMAND, "chat", "reply", options.bot, MESSAGE, "--decode", decode]
        seconds, mb = measure_command([*command, "--min-tokens", REPLY_TOKENS, "--max-tokens", REPLY_TOKENS], run_count)
        print(f"Tercet, {decode}: {seconds:.2f} s ({seconds / peer_seconds:.2f} times llama.cpp's time), {mb:.0f} MB")

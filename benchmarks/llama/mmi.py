"""Median seconds for a reply of 20 tokens against CTranslate2 in int8. MMI ranks 16 candidates; nothing is cached."""

import functools

import ctranslate2
import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.harness import SCRATCH_DIRECTORY, time_call
from benchmarks.llama.inputs import (
    FIXED_LENGTH,
    REPLY_TOKENS,
    THREAD_COUNT,
    build_histories,
    encode_turns,
    load_variants,
)

CANDIDATE_COUNT = 16
DECODING_METHODS = ("mmi", "greedy", "beam")
REPEAT_SECONDS = 8  # a tool starts no further run of a case once it has spent this long on it
ALL_METHODS_LENGTH = 95  # histories of any other length are timed under MMI only, and without transformers


def build_tercet_methods(chat):
    def reply_uncached(turns, decode):
        chat.engine.clear_prefix_cache()
        return chat.reply(turns, decode=decode, **FIXED_LENGTH)

    return {method: functools.partial(reply_uncached, decode=method) for method in DECODING_METHODS}


def build_ctranslate2_methods(name, model):
    directory = SCRATCH_DIRECTORY / ("ct2-" + name.replace("/", "-"))
    if not directory.exists():
        ctranslate2.converters.TransformersConverter(name).convert(str(directory), quantization="int8")
    generator = ctranslate2.Generator(str(directory), compute_type="int8", intra_threads=THREAD_COUNT)
    token_strings = {token: string for string, token in model.tokenizer.get_vocab().items()}
    limits = {"min_length": REPLY_TOKENS, "max_length": REPLY_TOKENS, "include_prompt_in_result": False}

    def convert_ids(tokens):
        return [token_strings[token] for token in tokens]

    def generate_replies(turns, **options):
        return generator.generate_batch([convert_ids(encode_turns(model, turns))], **limits, **options)[0].sequences

    def run_mmi(turns):
        replies = generate_replies(turns, num_hypotheses=CANDIDATE_COUNT, sampling_topk=10)
        history = encode_turns(model, turns[::-1])
        results = generator.score_batch([reply + convert_ids([model.eos_token, *history]) for reply in replies])
        return max(sum(result.log_probs[-len(history) :]) for result in results)

    return {"mmi": run_mmi, "greedy": generate_replies, "beam": functools.partial(generate_replies, beam_size=10)}


def build_transformers_methods(name, model):
    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)

    def generate_replies(turns, **options):
        ids = torch.tensor([encode_turns(model, turns)])
        limits = {"min_new_tokens": REPLY_TOKENS, "max_new_tokens": REPLY_TOKENS, "pad_token_id": model.eos_token}
        return network.generate(ids, attention_mask=torch.ones_like(ids), **limits, **options)[:, ids.shape[1] :]

    @torch.no_grad()
    def run_mmi(turns):
        replies = generate_replies(turns, do_sample=True, top_k=10, num_return_sequences=CANDIDATE_COUNT)
        history = torch.tensor([[model.eos_token, *encode_turns(model, turns[::-1])]] * CANDIDATE_COUNT)
        logits = network(torch.cat([replies, history], 1), use_cache=False).logits[:, REPLY_TOKENS:-1]
        return logits.log_softmax(-1).gather(2, history[:, 1:, None]).sum((1, 2)).max()

    return {"mmi": run_mmi, "greedy": generate_replies, "beam": functools.partial(generate_replies, num_beams=10)}


def time_replies(reply, histories):
    durations = []
    for turns in histories:
        if sum(durations) < REPEAT_SECONDS:
            durations.append(time_call(reply, turns)[0])
    return durations


def run_benchmark(options, dialogues):
    for name in options.models:
        variants = load_variants(name)
        model = variants["as a base"].forward_model
        tools = {"CTranslate2": build_ctranslate2_methods(name, model)}
        tools |= {f"Tercet {variant}": build_tercet_methods(chat) for variant, chat in variants.items()}
        if options.transformers_runs:
            tools["transformers in float32"] = build_transformers_methods(name, model)
        for tool, methods in tools.items():
            methods["greedy" if tool.startswith("transformers") else "mmi"](["Warm up."])
        print(name)
        for length in options.lengths:
            histories = build_histories(model, dialogues[100:], length, options.runs)
            run_counts = {"transformers in float32": options.transformers_runs * (length == ALL_METHODS_LENGTH)}
            for method in DECODING_METHODS if length == ALL_METHODS_LENGTH else ["mmi"]:
                durations = {
                    tool: time_replies(methods[method], histories[: run_counts.get(tool)])
                    for tool, methods in tools.items()
                }
                medians = {tool: np.median(seconds) for tool, seconds in durations.items() if seconds}
                peer_seconds = medians.pop("CTranslate2")
                cells = ", ".join(
                    f"{tool} {seconds:.3f} of {len(durations[tool])} ({peer_seconds / seconds:.1f}x)"
                    for tool, seconds in medians.items()
                )
                peer_cell = f"CTranslate2 {peer_seconds:.3f} of {len(durations['CTranslate2'])} runs"
                print(f"  {length:>3} tokens, {method}: {peer_cell}, {cells}")

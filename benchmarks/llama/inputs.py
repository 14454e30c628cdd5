"""Models and histories that several parts use."""

import functools
import os

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY
from tercet.engines import load_causal_model

THREAD_COUNT = int(os.environ.get("NUMBA_NUM_THREADS") or os.process_cpu_count())
REPLY_TOKENS = 20
FIXED_LENGTH = {"min_tokens": REPLY_TOKENS, "max_tokens": REPLY_TOKENS}
FLASH_ATTENTION_MODES = ("on", "off")  # llama.cpp is measured in both, and the faster one is reported


@functools.cache
def export_gguf(model):
    file = SCRATCH_DIRECTORY / "gguf" / str(model).strip("/").replace("/", "-") / "model.gguf"
    file.parent.mkdir(parents=True, exist_ok=True)
    tercet.export_chat(model, file, force=True, dtype="q8_0")
    return file


def load_variants(name, precision="int8"):
    """Return chat models of `name` by how they score: as a model from outside Tercet, and as a trained bot does.

    The first rounds activations to two bytes, and the second to one. Both use DialoGPT's layout, as the peers do.
    """
    model = load_causal_model(name, "cpu", precision)
    model.tokenizer.chat_template = None
    return {
        "as a base": tercet.ChatModel(model, model),
        "as a bot": tercet.ChatModel(model, model, window=model.context_length),
    }


def encode_turns(model, turns):
    return [token for turn in model.encode_texts(turns) for token in (*turn, model.eos_token)]


def build_histories(model, dialogues, token_count, history_count):
    """Return histories of exactly `token_count` tokens."""
    turns, histories = (turn for dialogue in dialogues for turn in dialogue.turns), []
    while len(histories) < history_count:
        history, remaining_tokens = [], token_count
        while remaining_tokens > 1:
            history.append(model.decode_tokens(model.encode_texts([next(turns)])[0][: remaining_tokens - 1]))
            remaining_tokens -= len(encode_turns(model, history[-1:]))
        if remaining_tokens == 0:
            histories.append(history)
    return histories

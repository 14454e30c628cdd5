"""int8 against float32: mean Spearman of backward scores for histories of 95 tokens, and reply perplexity."""

import math

import numpy as np

from benchmarks.llama.inputs import FIXED_LENGTH, build_histories, load_variants
from tercet.metrics.correlation import compute_spearman


def run_benchmark(options, dialogues):
    for name in options.models:
        variants, reference = load_variants(name), load_variants(name, "float32")["as a base"]
        chat, correlations = variants["as a bot"], {variant: [] for variant in variants}
        for turns in build_histories(chat.forward_model, dialogues[300:], 95, options.histories):
            candidates = chat.reply(turns, pruning=False, **FIXED_LENGTH).candidates
            texts, bot_scores = [c.text for c in candidates], [c.backward for c in candidates]
            scores = {"as a base": variants["as a base"].backward_scores(turns, texts), "as a bot": bot_scores}
            expected = np.array(reference.backward_scores(turns, texts))
            for variant, actual in scores.items():
                correlations[variant].append(compute_spearman(np.array(actual), expected))
        examples = chat.layout.build_examples(dialogues[: options.dialogues], 256)
        token_count = sum(example.scored_count for example in examples)
        actual, expected = (
            math.exp(-sum(m.engine.compute_log_probs(examples)) / token_count) for m in (chat, reference)
        )
        spearman = ", ".join(f"{np.mean(values):.3f} {variant}" for variant, values in correlations.items())
        print(f"{name}: Spearman over {options.histories} histories {spearman}")
        change = actual / expected - 1
        print(f"  perplexity over {token_count:,} tokens {actual:.2f} against {expected:.2f} ({change:+.2%})")

"""Four sentences after held-out openings, from a thinking model and a token baseline: plain, steered and pinned."""

import numpy as np
import torch

import tercet
from benchmarks.harness import parse_arguments
from benchmarks.moods import predict_positive_probabilities
from benchmarks.passage_metrics import (
    BootstrapMean,
    compute_loss,
    describe_quality,
    print_passages,
    read_stories,
    score_passages,
)
from tercet.concepts.space.adapter import build_conditioning
from tercet.metrics.ngrams import compute_copied_fraction
from tercet.metrics.vectors import compute_retrieval_accuracy
from tercet.thinking.settings import SpeakSettings

HAPPY_TEXT = "Everyone was delighted, and it was a wonderful day."
SAD_TEXT = "Everyone was miserable, and it was a terrible day."


def generate_steered(model, contexts, toward, away, **options):
    """Generate a passage per context. A baseline is steered by its prompt: `toward` is prepended to the context."""
    if isinstance(model, tercet.Thinker):
        return model.generate_batch(contexts, toward=toward, away=away, **options)
    return model.generate_batch([[toward, *context] for context in contexts], **options)


def measure_steering(model, contexts, plain_passages, happy_text=HAPPY_TEXT, sad_text=SAD_TEXT, **options):
    """Return the passages steered toward each mood, and a summary of their metrics."""
    passages = generate_steered(model, contexts, happy_text, sad_text, **options)
    passages += generate_steered(model, contexts, sad_text, happy_text, **options)
    texts, count = [" ".join(passage) for passage in passages], len(contexts)
    has_target_mood = (predict_positive_probabilities(texts) > 0.5) == np.repeat([True, False], count)
    copied = np.mean([compute_copied_fraction(text, f"{happy_text} {sad_text}", 3) for text in texts])
    loss, plain_loss = compute_loss(contexts * 2, passages), compute_loss(contexts * 2, plain_passages * 2)
    return passages, (
        f"target mood {BootstrapMean(has_target_mood):.1%} "
        f"(happy {has_target_mood[:count].mean():.0%}, sad {has_target_mood[count:].mean():.0%}), "
        f"loss {loss.format_ratio(plain_loss, '.3f')} times, copied from the steering texts {copied:.1%}"
    )


def measure_pinning(model, contexts, references, plain_passages):
    """Return passages with each reference's ending pinned, and a summary of their metrics.

    The gain is the increase of the ending's log-probability over that after the sentences of an unpinned passage.
    """
    endings, cases = [reference[-1] for reference in references], list(zip(contexts, references, strict=True))
    if isinstance(model, tercet.Thinker):
        plans = [
            model.plan(context, sentences=len(reference), pins={-1: reference[-1]}, seed=seed)
            for seed, (context, reference) in enumerate(cases)
        ]
        prefixes = [passage[:-1] for passage in model.speak_batch(plans)]
    else:
        prompts = [[reference[-1], *context] for context, reference in cases]
        generated = model.generate_batch(prompts, sentences=max(map(len, references)) - 1, drafts=SpeakSettings.drafts)
        prefixes = [passage[: len(reference) - 1] for passage, reference in zip(generated, references, strict=True)]

    def score_endings(passages):
        ending_contexts = [
            [*context, *passage[: len(reference) - 1]]
            for (context, reference), passage in zip(cases, passages, strict=True)
        ]
        return score_passages(ending_contexts, [[ending] for ending in endings])[0]

    pinned, human, unpinned = map(score_endings, (prefixes, references, plain_passages))
    gains, human_gains = pinned - unpinned, human - unpinned
    pairs = list(zip(prefixes, endings, strict=True))
    copied = np.mean([compute_copied_fraction(ending, " ".join(prefix), 3) for prefix, ending in pairs])
    return [[*prefix, ending] for prefix, ending in pairs], (
        f"the ending gains {BootstrapMean(gains):.1f} nats, {BootstrapMean(gains, human_gains):.2f} of "
        f"the human {np.mean(human_gains):.1f}; {copied:.1%} of its trigrams are copied"
    )


@torch.no_grad()
def compute_decoder_loss(thinker, contexts, passages, plans):
    """Return each passage's teacher-forced nats and token count, given its plan at the default fidelity."""
    decoder, fidelity = thinker.space.get_conditional_decoder(), SpeakSettings.fidelity
    nats, token_counts = np.zeros(len(passages)), np.zeros(len(passages))
    for sentence_index in range(len(passages[0])):
        concepts = thinker.space.scaler.normalize_vectors(np.array([plan[sentence_index] for plan in plans]))
        amplitudes = thinker.space.xp.full_like(concepts[:, 0], fidelity)
        conditioning = build_conditioning(fidelity * concepts, amplitudes, 0 * amplitudes)
        prompts = [
            decoder.prompt_builder.build_prompt([*context, *passage[:sentence_index]])
            for context, passage in zip(contexts, passages, strict=True)
        ]
        sentences = decoder.prompt_builder.tokenize_lines([passage[sentence_index] for passage in passages])
        batch, active_rows = decoder.start_batch(prompts, conditioning, fidelity), list(range(len(prompts)))
        for step in range(max(map(len, sentences))):
            targets = [sentences[row][step] for row in active_rows]
            nats[active_rows] -= torch.as_tensor(batch.logits).log_softmax(-1)[range(len(active_rows)), targets].numpy()
            token_counts[active_rows] += 1
            parent_indices = [index for index, row in enumerate(active_rows) if step + 1 < len(sentences[row])]
            if parent_indices:
                batch.append_tokens(parent_indices, [targets[index] for index in parent_indices])
            active_rows = [active_rows[index] for index in parent_indices]
    return nats, token_counts


def describe_plan_effect(thinker, contexts, references, plain_passages):
    encode_sentences = thinker.space.encoder.encode_sentences
    true_plans = list(map(encode_sentences, references))
    nats, token_counts = compute_decoder_loss(thinker, contexts, references, true_plans)
    mismatched_nats, _ = compute_decoder_loss(thinker, contexts, references, true_plans[1:] + true_plans[:1])
    concepts = np.array([plan.concepts for plan in thinker.plan_batch(contexts, sentences=4)])
    embeddings = np.array(list(map(encode_sentences, plain_passages)))
    accuracy = np.mean([compute_retrieval_accuracy(embeddings[:, index], concepts[:, index]) for index in range(4)])
    dimension = embeddings.shape[2]
    pooled_accuracy = compute_retrieval_accuracy(embeddings.reshape(-1, dimension), concepts.reshape(-1, dimension))
    return (
        f"the decoder's loss is {BootstrapMean(nats, token_counts):.2f} under the true plan, and "
        f"{BootstrapMean(mismatched_nats - nats, token_counts):.2f} higher under another story's; "
        f"nearest to its own concept {accuracy:.1%} (with its own story's among the 100, {pooled_accuracy:.1%})"
    )


def main():
    options = parse_arguments(__doc__, models=["models/thinker", "models/tokens"], first=0, stories=100)
    stories = read_stories(options.data, options.first, options.stories)
    contexts, references = [story[:1] for story in stories], [story[1:] for story in stories]
    print(f"human: {describe_quality(contexts, references)}")
    for directory in options.models:
        model = tercet.load(directory)
        plain_passages = model.generate_batch(contexts, sentences=4, drafts=SpeakSettings.drafts)
        print(f"{directory}: {describe_quality(contexts, plain_passages)}")
        print_passages(contexts, plain_passages, 20)
        if isinstance(model, tercet.Thinker):
            print(f"  {describe_plan_effect(model, contexts, references, plain_passages)}")
        for passages, summary in (
            measure_steering(model, contexts, plain_passages, sentences=4, drafts=SpeakSettings.drafts),
            measure_pinning(model, contexts, references, plain_passages),
        ):
            print(f"  {summary}")
            print_passages(contexts[:3] + contexts[-3:], passages[:3] + passages[-3:], 6)


if __name__ == "__main__":
    main()

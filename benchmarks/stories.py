"""Four sentences after held-out openings: by people, a thinking model, its decoder with no plan, and a token baseline.

The two models have the same base, precision, temperature, number of drafts, and ranking of drafts, except that the
baseline has no concept to be near. The texts are stored in `--texts`, and generated only if that file is missing.

- Inconsistent: `tercet.metrics.consistency` finds a name or pronoun that refers to no earlier character.
- Contradiction: `NLI_MODEL` gives that label to the last sentence, after the others.
- Preference: the pairs of the two models' stories are written beside `--texts`, in a shuffled order. A judge who sees
  only that file writes one letter per pair to `--labels`: A, B, or T for a tie.
"""

import json
import random
from pathlib import Path

import numpy as np

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments, time_call
from benchmarks.moods import load_classifier, predict_positive_probabilities
from benchmarks.passage_metrics import BootstrapMean, compute_loss, print_passages, read_stories
from benchmarks.thinking import HAPPY_TEXT, SAD_TEXT, generate_steered
from tercet.corpus.documents import iter_documents
from tercet.metrics.consistency import find_inconsistency, fit_name_genders
from tercet.metrics.ngrams import compute_distinct_fraction, split_words
from tercet.thinking.settings import SpeakSettings

NLI_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"


def generate_texts(options, contexts):
    """Return the passages of each system, and those that are steered: the first half to be happy, the rest sad."""
    thinker, baseline = tercet.load(options.thinker), tercet.load(options.baseline)
    systems = {
        "thinking model": (thinker, {"drafts": options.drafts}),
        "tokens": (baseline, {"drafts": options.drafts}),
        "tokens, one draft": (baseline, {"drafts": 1}),
        "decoder with no concept, one draft": (thinker, {"drafts": 1, "fidelity": 0}),
    }
    plain, steered, half = {}, {}, options.steered // 2
    for name, (model, keywords) in systems.items():
        model.generate(contexts[0], sentences=1)  # loads the engine
        seconds, plain[name] = time_call(model.generate_batch, contexts, sentences=4, **keywords)
        print(f"{name}: {seconds / len(contexts):.2f} s per story, in a batch")
    for name, (model, keywords) in list(systems.items())[:2]:
        steered[name] = generate_steered(model, contexts[:half], HAPPY_TEXT, SAD_TEXT, sentences=4, **keywords)
        steered[name] += generate_steered(model, contexts[:half], SAD_TEXT, HAPPY_TEXT, sentences=4, **keywords)
    return {"plain": plain, "steered": steered}


def detect_contradictions(contexts, passages):
    classifier = load_classifier(NLI_MODEL)
    premises = [" ".join([*context, *passage[:-1]]) for context, passage in zip(contexts, passages, strict=True)]
    probabilities = classifier.predict_probabilities(premises, [passage[-1] for passage in passages])
    return probabilities.argmax(1) == classifier.get_label_index("contradiction")


def report_preference(options, contexts, first_passages, second_passages):
    rng, pairs_file = random.Random(0), options.texts.with_suffix(".pairs.txt")
    first_letters, lines = [rng.choice("AB") for _ in contexts], []
    for index, letter in enumerate(first_letters):
        pair = (first_passages[index], second_passages[index])[:: 1 if letter == "A" else -1]
        lines.append(f"{index + 1}. {contexts[index][0]}\n  A: {' '.join(pair[0])}\n  B: {' '.join(pair[1])}\n")
    pairs_file.write_text("".join(lines))
    if not options.labels:
        print(f"The pairs to label are in {pairs_file}.")
        return
    labels = Path(options.labels).read_text().split()
    wins = [0.5 if label == "T" else label == letter for label, letter in zip(labels, first_letters, strict=True)]
    print(f"the thinking model is preferred in {BootstrapMean(wins):.0%}; {labels.count('T')} ties count as half")


def main():
    options = parse_arguments(
        __doc__,
        thinker="models/thinker",
        baseline="models/tokens",
        stories=100,
        steered=100,
        drafts=SpeakSettings.drafts,
        texts=SCRATCH_DIRECTORY / "stories.json",
        labels="",
    )
    stories = read_stories(options.data, 0, options.stories)
    contexts = [story[:1] for story in stories]
    if not options.texts.exists():
        options.texts.write_text(json.dumps(generate_texts(options, contexts)))
    texts = json.loads(options.texts.read_text())
    report_preference(options, contexts, texts["plain"]["thinking model"], texts["plain"]["tokens"])
    if options.labels:
        return
    genders = fit_name_genders(story.sentences for story in iter_documents(options.data / "stories/train.jsonl.gz"))
    for name, passages in ({"people": [story[1:] for story in stories]} | texts["plain"]).items():
        cases = zip(contexts, passages, strict=True)
        is_inconsistent = [bool(find_inconsistency(opening, passage, genders)) for [opening], passage in cases]
        print(
            f"{name}: inconsistent {BootstrapMean(is_inconsistent):.0%}, "
            f"contradiction {BootstrapMean(detect_contradictions(contexts, passages)):.0%}, "
            f"GPT-2's loss {compute_loss(contexts, passages):.2f}, "
            f"Dist-2 {compute_distinct_fraction((split_words(' '.join(passage)) for passage in passages), 2):.2f}"
        )
        print_passages(contexts, passages, 5)
    for name, passages in texts["steered"].items():
        is_positive = predict_positive_probabilities([" ".join(passage) for passage in passages]) > 0.5
        is_obeyed = is_positive == (np.arange(len(passages)) < len(passages) / 2)
        print(f"{name}: steering is obeyed in {BootstrapMean(is_obeyed):.0%}")


if __name__ == "__main__":
    main()

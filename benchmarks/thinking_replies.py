"""A thinking model's replies to held-out dialogues, against a token baseline's, and in Korean against Two-Tower's."""

import numpy as np

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from benchmarks.passage_metrics import describe_quality, print_passages
from benchmarks.thinking import measure_pinning, measure_steering
from tercet.corpus.documents import iter_documents
from tercet.metrics.ngrams import compute_distinct_fraction, split_words

HAPPY_TEXT, SAD_TEXT = "That is wonderful, and I am so happy!", "That is terrible, and I am so upset."


def compare_english_replies(data_directory, model_directories, case_count):
    cases = [
        (document.turns[max(0, index - 3) : index], document.turns[index])
        for document in iter_documents(data_directory / "dialogue/valid.jsonl.gz")
        for index in range(1, len(document.turns))
    ]
    cases = [cases[index] for index in np.random.default_rng(0).permutation(len(cases))]
    models = {directory: tercet.load(directory) for directory in model_directories}
    split_text = models[model_directories[0]].space.sentences
    contexts = [context for context, _ in cases[:case_count]]
    references = [split_text(reply) for _, reply in cases[:case_count]]
    pin_cases = ((context, sentences) for context, reply in cases if len(sentences := split_text(reply)) == 3)
    pin_contexts, pin_references = map(list, zip(*(next(pin_cases) for _ in range(case_count)), strict=True))
    print(f"human: {describe_quality(contexts, references)}")
    for directory, model in models.items():
        plain_replies = model.generate_batch(contexts)
        print(f"{directory}: {describe_quality(contexts, plain_replies)}")
        print_passages([context[-1:] for context in contexts], plain_replies, 10)
        print(f"  {measure_steering(model, contexts, plain_replies, HAPPY_TEXT, SAD_TEXT)[1]}")
        unpinned_replies = model.generate_batch(pin_contexts, sentences=3)
        print(f"  three sentences: {measure_pinning(model, pin_contexts, pin_references, unpinned_replies)[1]}")


def compare_korean_replies():
    pairs = [document.turns for document in iter_documents(SCRATCH_DIRECTORY / "korean-unseen.jsonl")][:20]
    thinker = tercet.Thinker.load("models/thinker-korean-replies")
    two_tower = tercet.ConceptModel.load("models/two-tower-korean")
    histories = [[question] for question, _ in pairs]
    replies_by_method = {
        "planned": [reply.text for reply in thinker.reply_batch(histories)],
        "planned, unranked": [" ".join(reply) for reply in thinker.generate_batch(histories)],
        "two-tower": [
            " ".join(prediction.text for prediction in reply) for reply in two_tower.predict(histories, sentences=3)
        ],
    }
    for name, replies in replies_by_method.items():
        distinct_fraction = compute_distinct_fraction(map(split_words, replies), 2)
        print(f"{name}: {len(set(replies))} of 20 distinct, Dist-2 {distinct_fraction:.2f}")
    for (question, _), *replies in zip(pairs, *replies_by_method.values(), strict=True):
        print("  " + " | ".join([question, *replies]))


def main():
    models = ["models/thinker-dialogue", "models/tokens-dialogue"]
    options = parse_arguments(__doc__, models=models, cases=100, languages=["english", "korean"])
    if "english" in options.languages:
        compare_english_replies(options.data, options.models, options.cases)
    if "korean" in options.languages:
        compare_korean_replies()


if __name__ == "__main__":
    main()

"""A planner trained only on English dialogue, applied to Korean: selecting one of ten answers, and decoding plans."""

import numpy as np

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from benchmarks.passage_metrics import BootstrapMean
from tercet.corpus.documents import iter_documents
from tercet.metrics.vectors import compute_cosines
from tercet.thinking.plan import Plan, Slot

KOREAN_MODEL = "models/thinker-korean"


def measure_answer_selection(english, korean):
    pairs = [document.turns for document in iter_documents(SCRATCH_DIRECTORY / "korean-unseen.jsonl")]
    answers, rng = sorted({answer for _, answer in pairs}), np.random.default_rng(0)
    cases = []  # a context and ten candidates, of which the first is correct
    for question, correct_answer in pairs:
        distractors = rng.choice([answer for answer in answers if answer != correct_answer], 9, replace=False)
        cases.append(([question], [correct_answer, *map(str, distractors)]))
    encode_sentences = english.space.encoder.encode_sentences

    def score_by_cosine(context, candidates):
        return compute_cosines(encode_sentences(candidates), encode_sentences(context))

    scorers = {"cosine": score_by_cosine, "trained on English": english.score, "trained on Korean": korean.score}
    print(f"Accuracy among ten answers, for {len(pairs)} questions; random guessing gives 10%:")
    for name, score_candidates in scorers.items():
        print(f"  {name}: {BootstrapMean([np.argmax(score_candidates(*case)) == 0 for case in cases]):.0%}")


def measure_cross_lingual_decoding(data_directory, english):
    prompts = [document.turns[:1] for document in iter_documents(data_directory / "dialogue/valid.jsonl.gz")][:100]
    plans, encode_sentences = english.plan_batch(prompts, sentences=1), english.space.encoder.encode_sentences
    english_replies = english.speak_batch(plans)
    reencoded_plans = [
        Plan(plan.context, [Slot(concept=encode_sentences(reply)[0].tolist())])
        for plan, reply in zip(plans, english_replies, strict=True)
    ]
    direct_replies = english.speak_batch(plans, decoder_space=KOREAN_MODEL, fidelity=0.8)
    translated_replies = english.speak_batch(reencoded_plans, decoder_space=KOREAN_MODEL, fidelity=0.8)
    targets = {
        "plan": np.array([plan.concepts[0] for plan in plans]),
        "prompt": encode_sentences([prompt[0] for prompt in prompts]),
    }
    direct_embeddings = encode_sentences([sentence for [sentence] in direct_replies])
    translated_embeddings = encode_sentences([sentence for [sentence] in translated_replies])
    for name, target in targets.items():
        direct, translated = compute_cosines(direct_embeddings, target), compute_cosines(translated_embeddings, target)
        print(
            f"Cosine to the {name}: decoded directly {BootstrapMean(direct):.2f}, "
            f"translated {BootstrapMean(translated):.2f}, difference {BootstrapMean(direct - translated):.3f}"
        )
    for row in list(zip(prompts, english_replies, direct_replies, translated_replies, strict=True))[:10]:
        print("  " + " | ".join(text for [text] in row))


def main():
    options, english = parse_arguments(__doc__), tercet.Thinker.load("models/thinker-english")
    measure_answer_selection(english, tercet.Thinker.load(KOREAN_MODEL))
    measure_cross_lingual_decoding(options.data, english)


if __name__ == "__main__":
    main()

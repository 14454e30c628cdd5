"""Two-Tower's fifth sentences for held-out stories, scored by GPT-2: default sampler, paper's sampler, reranked."""

from statistics import mean

import numpy as np
import torch

import tercet
from benchmarks.harness import TERCET_COMMAND, measure_median_seconds, measure_process, parse_arguments, time_call
from benchmarks.passage_metrics import read_stories
from tercet.concepts.evaluation.context_scorer import ContextScorer
from tercet.lm import names
from tercet.lm.model import LanguageModel
from tercet.metrics.ngrams import compute_copied_fraction
from tercet.metrics.vectors import compute_retrieval_accuracy

CASES = {
    "default": {},
    "40-steps": {"steps": 40, "solver": "ddim"},
    "reranked": {"ranker": "models/contrastive"},
}


def main():
    options = parse_arguments(__doc__, models=["models/two-tower"], cases=list(CASES), stories=500, precision="auto")
    stories = read_stories(options.data, 0, options.stories)
    contexts = [story[:4] for story in stories]
    scorer = ContextScorer(LanguageModel.load_pretrained(names.SCORING_MODEL, torch.device("cpu")), options.precision)
    human_score = scorer.score_sentences(contexts, [story[4] for story in stories])
    print(f"human: MI {human_score.mutual_information:.3f}, loss {human_score.loss:.2f}")
    for directory in options.models:
        model = tercet.ConceptModel.load(directory)
        latency = measure_median_seconds(model.generate, contexts[:10])
        process = measure_process([*TERCET_COMMAND, "concepts", "generate", directory, " ".join(contexts[0])])
        print(f"{directory}: one sentence in {latency:.2f} s, or by command in {process.seconds:.1f} s")
        for case in options.cases:
            seconds, predictions = time_call(model.predict, contexts, **CASES[case])
            sentences = [prediction.text for [prediction] in predictions]
            concepts = np.stack([prediction.concept for [prediction] in predictions])
            score, pairs = scorer.score_sentences(contexts, sentences), list(zip(contexts, sentences, strict=True))
            copied = mean(compute_copied_fraction(sentence, " ".join(context), 3) for context, sentence in pairs)
            accuracy = compute_retrieval_accuracy(model.space.encode(sentences), concepts)
            print(
                f"  {case}: MI {score.mutual_information:.3f}, "
                f"{score.mutual_information / human_score.mutual_information:.2f} times the human MI, "
                f"loss {score.loss:.2f}, copied {copied:.1%}, nearest to its own concept {accuracy:.1%}, "
                f"{seconds / len(stories):.3f} s per story"
            )
            if case == "default":
                for context, sentence in pairs[:20]:
                    print(f"    {' '.join(context)}\n      → {sentence}")


if __name__ == "__main__":
    main()

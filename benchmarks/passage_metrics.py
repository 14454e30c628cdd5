"""Metrics of generated passages under GPT-2, each with its 95% bootstrap interval."""

import functools
from dataclasses import dataclass

import numpy as np
import torch

from tercet.concepts.evaluation.context_scorer import ContextScorer
from tercet.corpus.documents import iter_documents
from tercet.lm import names
from tercet.lm.model import LanguageModel
from tercet.metrics.ngrams import (
    compute_copied_fraction,
    compute_distinct_fraction,
    compute_repeated_fraction,
    split_words,
)


@dataclass(frozen=True)
class BootstrapMean:
    """The mean of `values`, or their sum divided by that of `weights`. It is formatted with its interval."""

    values: np.ndarray | list | tuple
    weights: np.ndarray | None = None

    def compute_value(self, indices):
        values = np.asarray(self.values, float)[indices]
        return values.mean() if self.weights is None else values.sum() / np.asarray(self.weights)[indices].sum()

    def __float__(self):
        return float(self.compute_value(slice(None)))

    def __format__(self, spec):
        return format_interval(self.compute_value, len(self.values), spec)

    def format_ratio(self, other, spec=".2f"):
        """Format the ratio to `other`, a mean over the same items, with its paired interval."""
        return format_interval(
            lambda indices: self.compute_value(indices) / other.compute_value(indices), len(self.values), spec
        )


def format_interval(compute_statistic, item_count, spec=".2f", resample_count=1000):
    """Format a statistic and its interval. `compute_statistic` takes the indices of a sample of `item_count` items."""
    resamples = np.random.default_rng(0).integers(item_count, size=(resample_count, item_count))
    low, high = np.nanpercentile(list(map(compute_statistic, resamples)), [2.5, 97.5])
    return f"{compute_statistic(np.arange(item_count)):{spec}} [{low:{spec}}, {high:{spec}}]"


@functools.cache
def load_scorer():
    return ContextScorer(LanguageModel.load_pretrained(names.SCORING_MODEL, torch.device("cpu")))


def read_stories(data_directory, start, count):
    """Return the sentences of `count` validation stories, from index `start`."""
    stories = [story.sentences for story in iter_documents(data_directory / "stories/valid.jsonl.gz")]
    return stories[start : start + count]


def score_passages(contexts, passages):
    """Return each passage's log-probability given its context, and its token count."""
    prompts = [" ".join(context) for context in contexts]
    return load_scorer().compute_log_probs(prompts, [" " + " ".join(passage) for passage in passages])


def score_without_context(texts):
    return load_scorer().compute_log_probs([""] * len(texts), texts)[0]


def compute_loss(contexts, passages):
    log_probs, token_counts = score_passages(contexts, passages)
    return BootstrapMean(-log_probs, token_counts)


def compute_mutual_information(contexts, passages):
    """Return the MI per token of each sentence with the context and the preceding sentences, summed by passage."""
    cases = [
        (passage_index, [*contexts[passage_index], *passage[:index]], sentence)
        for passage_index, passage in enumerate(passages)
        for index, sentence in enumerate(passage)
    ]
    passage_indices, prefixes, sentences = zip(*cases, strict=True)
    log_probs, token_counts = score_passages(prefixes, [[sentence] for sentence in sentences])
    gains = log_probs - score_without_context(sentences)
    return BootstrapMean(*(np.bincount(passage_indices, values, len(passages)) for values in (gains, token_counts)))


def describe_quality(contexts, passages):
    texts, prompts = [" ".join(passage) for passage in passages], [" ".join(context) for context in contexts]
    log_probs, token_counts = score_passages(contexts, passages)
    passage_information = BootstrapMean(log_probs - score_without_context(texts), token_counts)
    copied = np.mean([compute_copied_fraction(text, prompt, 3) for text, prompt in zip(texts, prompts, strict=True)])
    repeated = np.mean(list(map(compute_repeated_fraction, texts)))
    return (
        f"MI {compute_mutual_information(contexts, passages):.2f}, of the complete passage {passage_information:.2f}, "
        f"loss {BootstrapMean(-log_probs, token_counts):.2f}, copied {copied:.1%}, REP-4 {repeated:.1%}, "
        f"Dist-2 {compute_distinct_fraction(map(split_words, texts), 2):.3f}, {token_counts.mean():.0f} tokens"
    )


def print_passages(contexts, passages, count):
    for context, passage in list(zip(contexts, passages, strict=True))[:count]:
        print(f"      {' '.join(context)} → {' '.join(passage)}")

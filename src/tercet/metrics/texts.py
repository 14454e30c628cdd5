"""Similarity of texts to references. Words may be in any writing system, so Korean is scored like English."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF

from tercet.metrics.ngrams import split_words


def compute_autobleu(decoded: Sequence[str], references: Sequence[str]) -> float:
    """Return the corpus BLEU of the `decoded` sentences against their originals, from 0 to 100."""
    return BLEU(force=True, effective_order=True).corpus_score(decoded, [references]).score


def compute_chrf(decoded: Sequence[str], references: Sequence[str]) -> float:
    return CHRF().corpus_score(decoded, [references]).score


def compute_rouge_l(text: str, reference: str) -> float:
    """Return the F-measure of the longest common subsequence of words (Lin, 2004), from 0 to 1."""
    words, reference_words = split_words(text), split_words(reference)
    row = [0] * (len(reference_words) + 1)  # of the dynamic-programming table
    for word in words:
        previous_row, row = row, [0]
        for index, reference_word in enumerate(reference_words):
            row.append(previous_row[index] + 1 if word == reference_word else max(previous_row[index + 1], row[index]))
    return 2 * row[-1] / max(1, len(words) + len(reference_words))

"""From a corpus to its vocabulary, and to a file of word ids."""

from dataclasses import dataclass

import numpy as np

from tercet.errors import InputError
from tercet.parallel import get_worker_count
from tercet.words.encoding import DROPPED, TokenCounts, count_tokens
from tercet.words.ids import IdFile
from tercet.words.phrases import join_phrases
from tercet.words.rare_counts import RareCounter
from tercet.words.record import WordRecord
from tercet.words.settings import WordSettings
from tercet.words.sources import TextSource


@dataclass(frozen=True)
class EncodedCorpus:
    words: list[str]
    counts: np.ndarray  # [words], including those of the previous model
    corpus_counts: np.ndarray  # [words], of this corpus alone
    rare_counts: np.ndarray | None  # see `RareCounter`
    ids: IdFile
    token_count: int  # before `min_count` applies


def encode_corpus(
    source: TextSource, settings: WordSettings, previous: WordRecord | None = None, keeps_rare_counts: bool = True
) -> EncodedCorpus:
    token_counts = count_tokens(source, settings.tokens, get_worker_count(settings.workers))
    token_count = int(token_counts.counts.sum())
    if not token_count:
        raise InputError(f"There are no words in {source.name}. Pass text that is not empty.")
    if settings.phrases:
        known_phrases = set(previous.words) if previous and previous.settings.phrases else None
        token_counts = join_phrases(token_counts, settings.min_count, settings.phrase_threshold, known_phrases)
    counter = RareCounter(token_counts, previous.rare_counts if previous else None) if keeps_rare_counts else None
    total_counts = counter.total_counts if counter else token_counts.counts
    words, counts, new_ids = _build_vocabulary(token_counts, total_counts, settings, previous)
    is_omitted = new_ids == DROPPED
    if is_omitted.all():
        raise InputError(
            f"No word in {source.name} occurs {settings.min_count} times; "
            f"the highest count is {total_counts.max()}. Lower --min-count, or pass more text."
            if total_counts.max() < settings.min_count
            else f"No word in {source.name} is in the vocabulary, which is full. Raise --max-vocab."
        )
    return EncodedCorpus(
        words=words,
        counts=counts,
        corpus_counts=np.bincount(new_ids[~is_omitted], token_counts.counts[~is_omitted], len(words)),
        rare_counts=counter.build_table(is_omitted & (total_counts > 0)) if counter else None,
        ids=IdFile(token_counts.iter_blocks(new_ids)),
        token_count=token_count,
    )


def _build_vocabulary(
    token_counts: TokenCounts, total_counts: np.ndarray, settings: WordSettings, previous: WordRecord | None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the words by descending count and then by spelling, their counts, and each token's new id."""
    totals = dict(zip(previous.words, previous.counts.tolist(), strict=True)) if previous else {}
    ids = np.flatnonzero(total_counts >= (1 if previous else settings.min_count))
    tokens, new_totals = token_counts.decode_ids(ids), {}
    for token, count in zip(tokens, total_counts[ids].tolist(), strict=True):
        if token in totals:
            totals[token] += count
        elif count >= settings.min_count:
            new_totals[token] = count
    if settings.max_vocab and len(totals) + len(new_totals) > settings.max_vocab:  # previous words always stay
        ranked_tokens = sorted(sorted(new_totals), key=new_totals.__getitem__, reverse=True)
        new_totals = {token: new_totals[token] for token in ranked_tokens[: max(settings.max_vocab - len(totals), 0)]}
    totals |= new_totals
    words = sorted(totals)
    if previous and not previous.counts.all():  # imported vectors have no counts, and their order is all that is known
        words = [*dict.fromkeys(previous.words + words)]
    else:
        words.sort(key=totals.__getitem__, reverse=True)
    index = dict(zip(words, range(len(words)), strict=True))
    new_ids = np.full(len(total_counts), DROPPED, np.int32)
    new_ids[ids] = [index.get(token, DROPPED) for token in tokens]
    return words, np.array([totals[word] for word in words], np.int64), new_ids

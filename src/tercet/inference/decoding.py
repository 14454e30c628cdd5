"""Greedy decoding, top-k and top-p sampling, and beam search.

A step appends its tokens before it yields, and reads the logits after it resumes. So an engine can run one forward
pass for several generators that are stepped in turn.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.examples import Tokens
from tercet.inference.protocols import SequenceBatch
from tercet.inference.top_tokens import TokenQuery, TopTokens, select_top_tokens

_INITIAL_TOKEN_COUNT = 128  # without `top_k`, the vocabulary is sorted only for a sample beyond this many tokens


@dataclass(frozen=True)
class DecodingConstraints:
    """`min_tokens` and `max_tokens` count generated tokens only, never the prompt's."""

    stop_token: int
    min_tokens: int
    max_tokens: int
    get_banned_tokens: Callable[[int, Tokens], Iterable[int]] = lambda prompt_index, generated_tokens: ()
    is_active: ActivePredicate = is_always_active  # decoding ends for a prompt index once this is false


@dataclass
class Hypothesis:
    prompt_index: int
    tokens: Tokens = field(default_factory=list)  # without the stop token
    log_prob: float = 0.0  # before temperature, truncation and bans; includes the stop token, if any
    has_stop_token: bool = False  # false if `max_tokens` or cancellation ended it


@dataclass(frozen=True)
class SamplingOptions:
    top_k: int = 0  # 1 is greedy decoding, and 0 is no limit
    top_p: float = 1.0
    temperature: float = 1.0


def find_repeating_tokens(tokens: Tokens, ngram_size: int = 4) -> list[int]:
    """Return the next tokens that would complete an n-gram which `tokens` already contains."""
    prefix_size = ngram_size - 1
    suffix = tokens[len(tokens) - prefix_size :]
    return [tokens[i] for i in range(prefix_size, len(tokens)) if tokens[i - prefix_size : i] == suffix]


def sample_hypotheses(
    batch: SequenceBatch,
    constraints: DecodingConstraints,
    options: SamplingOptions,
    seeds: Sequence[int],
    samples_per_prompt: int = 1,
) -> list[Hypothesis]:
    """Return `samples_per_prompt` hypotheses for each prompt, in prompt order. Each prompt uses only its own seed."""
    *_, hypotheses = iter_sampling_steps(batch, constraints, options, seeds, samples_per_prompt)
    return hypotheses


def iter_sampling_steps(
    batch: SequenceBatch,
    constraints: DecodingConstraints,
    options: SamplingOptions,
    seeds: Sequence[int],
    samples_per_prompt: int = 1,
) -> Iterator[list[Hypothesis]]:
    """Yield all the hypotheses of `sample_hypotheses` after each token."""
    hypotheses = [Hypothesis(index) for index in range(len(seeds)) for _ in range(samples_per_prompt)]
    generators = [np.random.default_rng(seed) for seed in seeds]
    batch_rows = {index: hypothesis.prompt_index for index, hypothesis in enumerate(hypotheses)}  # unfinished ones
    for step in range(constraints.max_tokens):
        unfinished = [hypotheses[index] for index in batch_rows]
        quantiles = np.concatenate([generator.random(samples_per_prompt) for generator in generators])[list(batch_rows)]
        # In step 0 the batch has one row per prompt, which all its samples share.
        row_hypotheses = unfinished if step else hypotheses[::samples_per_prompt]
        banned_tokens = [_list_banned_tokens(hypothesis, constraints) for hypothesis in row_hypotheses]
        rows = np.array(list(batch_rows.values()))
        tokens, log_probs = _sample_tokens(batch, rows, banned_tokens, options, quantiles)
        for hypothesis, token, log_prob in zip(unfinished, tokens.tolist(), log_probs.tolist(), strict=True):
            hypothesis.log_prob += log_prob
            if token == constraints.stop_token:
                hypothesis.has_stop_token = True
            else:
                hypothesis.tokens.append(token)
        parent_rows = {
            index: row
            for index, row in batch_rows.items()
            if not hypotheses[index].has_stop_token and constraints.is_active(hypotheses[index].prompt_index)
        }
        if not parent_rows or step + 1 == constraints.max_tokens:
            yield hypotheses
            return
        batch.append_tokens(list(parent_rows.values()), [hypotheses[index].tokens[-1] for index in parent_rows])
        batch_rows = {index: row for row, index in enumerate(parent_rows)}
        yield hypotheses


def run_beam_search(batch: SequenceBatch, constraints: DecodingConstraints, beam_count: int) -> list[list[Hypothesis]]:
    """Return up to `beam_count` hypotheses for each prompt, by descending mean log-probability per token."""
    *_, results = iter_beam_steps(batch, constraints, beam_count)
    return results


def iter_beam_steps(
    batch: SequenceBatch, constraints: DecodingConstraints, beam_count: int
) -> Iterator[list[list[Hypothesis]]]:
    """Yield each prompt's finished hypotheses after each token. The last value is the result of `run_beam_search`."""
    results: list[list[Hypothesis]] = [[] for _ in range(len(batch.logits))]
    beams = [Hypothesis(index) for index in range(len(results))]
    for length in range(1, constraints.max_tokens + 1):
        banned_tokens = [_list_banned_tokens(beam, constraints) for beam in beams]
        top = select_top_tokens(batch, TokenQuery(range(len(beams)), banned_tokens, 2 * beam_count))
        top_log_probs, top_tokens = top.log_probs.tolist(), top.tokens.tolist()
        extensions: dict[int, list[tuple[float, int, int]]] = {}  # per prompt index: log-probability, row, token
        for row, beam in enumerate(beams):
            extensions.setdefault(beam.prompt_index, []).extend(
                (beam.log_prob + log_prob, row, token)
                for log_prob, token in zip(top_log_probs[row], top_tokens[row], strict=True)
                if log_prob > -math.inf
            )
        next_beams: list[tuple[int, Hypothesis]] = []  # each with the row of its parent
        for prompt_index, candidates in extensions.items():
            unfinished, finished = [], results[prompt_index]
            for rank, (log_prob, row, token) in enumerate(sorted(candidates, key=lambda c: -c[0])[: 2 * beam_count]):
                is_stop = token == constraints.stop_token
                hypothesis = Hypothesis(
                    prompt_index, beams[row].tokens + ([] if is_stop else [token]), log_prob, is_stop
                )
                if not is_stop and length < constraints.max_tokens:
                    unfinished.append((row, hypothesis))
                elif rank < beam_count:
                    finished.append(hypothesis)
            finished[:] = sorted(finished, key=_compute_mean_log_prob, reverse=True)[:beam_count]
            can_improve = unfinished and (
                len(finished) < beam_count
                or _compute_mean_log_prob(unfinished[0][1]) > _compute_mean_log_prob(finished[-1])
            )
            if can_improve and constraints.is_active(prompt_index):
                next_beams += unfinished[:beam_count]
        if not next_beams:
            break
        beams = [hypothesis for _, hypothesis in next_beams]
        batch.append_tokens([row for row, _ in next_beams], [beam.tokens[-1] for beam in beams])
        yield results
    yield results


def _compute_mean_log_prob(hypothesis: Hypothesis) -> float:
    return hypothesis.log_prob / (len(hypothesis.tokens) + hypothesis.has_stop_token)


def _list_banned_tokens(hypothesis: Hypothesis, constraints: DecodingConstraints) -> Tokens:
    banned_tokens = list(constraints.get_banned_tokens(hypothesis.prompt_index, hypothesis.tokens))
    return banned_tokens + [constraints.stop_token] * (len(hypothesis.tokens) < constraints.min_tokens)


def _sample_tokens(
    batch: SequenceBatch,
    rows: np.ndarray,  # [samples]: the row of `batch` from which each is sampled
    banned_tokens: list[Tokens],  # per row of `batch`
    options: SamplingOptions,
    quantiles: np.ndarray,  # [samples]
    initial_count: int = _INITIAL_TOKEN_COUNT,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's token and its log-probability."""
    unique_rows, indices = np.unique(rows, return_inverse=True)
    is_partial = not options.top_k and initial_count < sys.maxsize
    query = TokenQuery(
        unique_rows.tolist(),
        [banned_tokens[row] for row in unique_rows],
        options.top_k or initial_count,
        options.temperature if is_partial else None,
    )
    top = select_top_tokens(batch, query)
    ranks = _invert_distribution(top, indices, options, quantiles)
    is_beyond = ranks == top.tokens.shape[1]
    ranks[is_beyond] -= 1
    tokens, log_probs = top.tokens[indices, ranks], top.log_probs[indices, ranks]
    if is_partial and is_beyond.any():
        tokens[is_beyond], log_probs[is_beyond] = _sample_tokens(
            batch, rows[is_beyond], banned_tokens, options, quantiles[is_beyond], sys.maxsize
        )
    return tokens, log_probs


@np.errstate(invalid="ignore", over="ignore")  # every token of a row may be banned
def _invert_distribution(
    top: TopTokens, indices: np.ndarray, options: SamplingOptions, quantiles: np.ndarray
) -> np.ndarray:
    """Return the rank at which the cumulative distribution of row `indices[i]` of `top` reaches `quantiles[i]`.

    If that depends on tokens which `top` omits, return the number of its columns.
    """
    if options.top_k == 1:
        return np.zeros(len(indices), np.int64)
    weights = np.exp((top.log_probs - top.log_probs[:, :1]).astype(np.float64) / options.temperature)
    probabilities = weights / (weights.sum(1) if top.total_weights is None else top.total_weights)[:, None]
    cumulative = (probabilities * (probabilities.cumsum(1) - probabilities < options.top_p)).cumsum(1)
    masses = cumulative[:, -1]  # of the nucleus
    if top.total_weights is not None:  # the nucleus may extend beyond `top`
        masses = np.where(masses < options.top_p, 1 if options.top_p == 1 else np.inf, masses)
    return (cumulative[indices] < (quantiles * masses[indices])[:, None]).sum(1)

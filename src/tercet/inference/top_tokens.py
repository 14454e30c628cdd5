"""Reduction of logits to each row's most probable tokens: the only step of decoding that reads the whole vocabulary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tercet.inference.protocols import SequenceBatch
from tercet.native.library import NativeLibrary

TOP_TOKEN_KERNELS = NativeLibrary("tercet.inference.top_token_kernels")

_MAX_SCANNED_TOKENS = 256  # the kernel sorts by insertion, so a larger `k` sorts the vocabulary instead
_MAX_INVERSE_TEMPERATURE = 1e30  # finite in float32


@dataclass(frozen=True)
class TokenQuery:
    rows: Sequence[int]  # of the batch's logits
    banned_tokens: Sequence[Sequence[int]]  # per entry of `rows`
    k: int
    temperature: float | None = None  # if set, `TopTokens.total_weights` is computed
    penalties: Sequence[Mapping[int, float]] = ()  # per entry of `rows`, if any: subtracted from the logits, by token

    @property
    def inverse_temperature(self) -> float:
        return min(1 / (self.temperature or 1), _MAX_INVERSE_TEMPERATURE)


@dataclass(frozen=True)
class TopTokens:
    """A token's weight is exp((its log-probability − the row's first log-probability) / temperature)."""

    tokens: np.ndarray  # [rows, min(k, vocabulary)]: the most probable first
    log_probs: np.ndarray  # of `tokens`, normalized before the bans and penalties; −∞ once no other token is allowed
    total_weights: np.ndarray | None  # [rows]: summed over all tokens that are not banned


def select_top_tokens(batch: SequenceBatch, query: TokenQuery) -> TopTokens:
    """Answer `query`. A batch whose logits are on a GPU has a method of this name, which avoids copying them."""
    if select_on_device := getattr(batch, "select_top_tokens", None):
        return select_on_device(query)
    return reduce_logits(batch.logits, query)


@np.errstate(all="ignore")  # every token of a row may be banned
def reduce_logits(logits: np.ndarray, query: TokenQuery) -> TopTokens:
    """Answer `query` from `logits` [sequences, vocabulary], without modifying them."""
    row_count, k = len(query.rows), min(query.k, logits.shape[1])
    scanned_count = k if k <= _MAX_SCANNED_TOKENS else 1
    tokens, values = np.zeros((row_count, k), np.int64), np.empty((row_count, k + 2), np.float32)
    normalizers = np.empty((row_count, 2), np.float32)  # the maximum, and Σ exp(logit − maximum)
    total_weights = None if query.temperature is None else np.empty(row_count, np.float32)
    for index, (row, banned_tokens) in enumerate(zip(query.rows, query.banned_tokens, strict=True)):
        row_logits, banned = np.ascontiguousarray(logits[row], np.float32), np.array(banned_tokens, np.int64)
        normalizers[index] = _scan_logits(row_logits, banned, tokens[index], values[index], scanned_count)
        if penalties := query.penalties and query.penalties[index]:
            row_logits = row_logits.copy()
            row_logits[list(penalties)] -= np.array(list(penalties.values()), np.float32)
            _scan_logits(row_logits, banned, tokens[index], values[index], scanned_count)
        if scanned_count < k or total_weights is not None:
            masked = row_logits.copy()
            masked[banned[(banned >= 0) & (banned < len(masked))]] = -np.inf
            if scanned_count < k:
                tokens[index] = np.argsort(-masked)[:k]
                values[index, :k] = masked[tokens[index]]
            if total_weights is not None:
                total_weights[index] = np.exp((masked - values[index, 0]) * query.inverse_temperature).sum()
    return TopTokens(tokens, values[:, :k] - normalizers[:, :1] - np.log(normalizers[:, 1:]), total_weights)


def _scan_logits(logits: np.ndarray, banned: np.ndarray, tokens: np.ndarray, values: np.ndarray, k: int) -> np.ndarray:
    """Write the top `k` to `tokens` and `values`. Return the maximum, and Σ exp(logit − maximum)."""
    values.fill(-np.inf)
    TOP_TOKEN_KERNELS.call_function("scan_logits", logits, len(logits), banned, len(banned), tokens, values, k)
    return values[k : k + 2]

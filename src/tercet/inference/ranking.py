"""Reranking of generated candidates."""

from collections.abc import Callable, Iterable, Sequence


def rank_candidates[Candidate](
    candidates: Iterable[Candidate],
    filters: Sequence[Callable[[Candidate], bool]],
    scorers: Sequence[Callable[[Candidate], float]],
) -> list[Candidate]:
    """Return the `candidates` that pass all `filters`, by descending score.

    Each of `scorers` breaks the ties of the one before it. Remaining ties keep the input order.
    """
    accepted = (candidate for candidate in candidates if all(is_accepted(candidate) for is_accepted in filters))
    return sorted(accepted, key=lambda candidate: [scorer(candidate) for scorer in scorers], reverse=True)

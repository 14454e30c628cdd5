"""The interface of a model that continues a text by sentences."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from tercet.inference.activity import ActivePredicate, is_always_active


class CompletionModel(Protocol):
    @property
    def tokenizer(self) -> Any:
        """The tokenizer whose tokens the server counts."""

    def parse_completion_options(self, options: Mapping[str, Any]) -> Any:
        """Return the `settings` of `iter_completion_steps`, without modifying `options`."""

    def iter_completion_steps(
        self, contexts: Sequence[Sequence[str]], seeds: Sequence[int], settings: Any, is_active: ActivePredicate
    ) -> Iterator[list[list[str]]]:
        """Yield the sentences that have been generated so far for each context."""


def complete_contexts(
    model: CompletionModel, contexts: Sequence[Sequence[str]], options: Mapping[str, Any]
) -> list[list[str]]:
    """Return the sentences that follow each of `contexts`. Context i uses `seed + i`."""
    settings = model.parse_completion_options(options)
    seeds = range(settings.seed, settings.seed + len(contexts))
    *_, passages = model.iter_completion_steps(contexts, seeds, settings, is_always_active)
    return passages

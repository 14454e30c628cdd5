"""A trained baseline."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from tercet.concepts.space.model import validate_sentences
from tercet.corpus.document_record import Document
from tercet.corpus.problems import split_prompt
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings
from tercet.engines import wrap_model
from tercet.errors import SettingError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.completion import complete_contexts
from tercet.inference.steps import replace_yields
from tercet.keywords.baselines import BaselineGenerateKeywords
from tercet.lm.devices import select_device
from tercet.privacy.forbidden import redact_sentences
from tercet.privacy.recitation import RecitationGuard
from tercet.reasoning.baselines.base import BaselineGenerator
from tercet.reasoning.baselines.encodings import EncodingDiffusionGenerator
from tercet.reasoning.baselines.masked import MaskedDiffusionGenerator
from tercet.reasoning.baselines.settings import BaselineGenerateSettings
from tercet.reasoning.baselines.solvers.base import Solver
from tercet.reasoning.baselines.solvers.causal import PlanningTokenSolver, TokenSolver
from tercet.reasoning.baselines.solvers.diffusion import EncodingDiffusionSolver, MaskedDiffusionSolver
from tercet.reasoning.baselines.tokens import PlanningTokenGenerator, TokenGenerator
from tercet.storage import PathLike, read_manifest
from tercet.storage.manifest import BASELINE_KIND
from tercet.thinking.context import build_context_lines

GENERATORS: dict[str, type[BaselineGenerator]] = {
    "tokens": TokenGenerator,
    "planning-tokens": PlanningTokenGenerator,
    "masked-diffusion": MaskedDiffusionGenerator,
    "encoding-diffusion": EncodingDiffusionGenerator,
}

SOLVERS: dict[str, type[Solver]] = {
    "tokens": TokenSolver,
    "planning-tokens": PlanningTokenSolver,
    "masked-diffusion": MaskedDiffusionSolver,
    "encoding-diffusion": EncodingDiffusionSolver,
}

_DEFAULT_MAX_SENTENCES = 16


class Baseline:
    def __init__(
        self, generator: BaselineGenerator | Solver, is_dialogue_model: bool, guard: RecitationGuard | None
    ) -> None:
        self.generator, self.is_dialogue_model = generator, is_dialogue_model
        self._matchers = [guard] if guard else []

    @classmethod
    def load(cls, directory: PathLike, device: str = "auto") -> Self:
        manifest = read_manifest(directory, BASELINE_KIND)
        classes = SOLVERS if manifest.data.get("problems") else GENERATORS
        generator = classes[manifest.settings["method"]].load_pretrained(Path(directory), select_device(device))
        return cls(generator, manifest.data["replies"], RecitationGuard.load_from(directory))

    @property
    def tokenizer(self) -> Any:
        if isinstance(self.generator, Solver):
            return self.generator.tokenizer
        return wrap_model(self.generator.prompt_builder.model).tokenizer

    @property
    def supports_drafts(self) -> bool:
        return isinstance(self.generator, TokenGenerator)

    def generate(self, context: Sequence[str], **options: Unpack[BaselineGenerateKeywords]) -> list[str]:
        """Return the sentences that follow `context`, or that reply to its turns."""
        return self.generate_batch([context], **options)[0]

    def generate_batch(
        self, contexts: Sequence[Sequence[str]], **options: Unpack[BaselineGenerateKeywords]
    ) -> list[list[str]]:
        """Return `generate(contexts[i], seed=seed + i)` for each i. `options` are `BaselineGenerateSettings`."""
        return complete_contexts(self, contexts, options)

    def parse_completion_options(self, options: Mapping[str, Any]) -> BaselineGenerateSettings:
        """A model of problems decodes greedily by default."""
        defaults = {"temperature": 0.0} if isinstance(self.generator, Solver) else {}
        settings = BaselineGenerateSettings.parse_keywords(defaults | dict(options))
        if settings.drafts > 1 and not self.supports_drafts:
            raise SettingError("--drafts requires a token baseline of documents or dialogues. Omit it.", "drafts")
        return settings

    def iter_completion_steps(
        self,
        contexts: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: BaselineGenerateSettings,
        is_active: ActivePredicate = is_always_active,
    ) -> Iterator[list[list[str]]]:
        """Yield empty passages after each forward pass, and then the results. Rows are not cancelled separately."""
        turns = (list(map(self._split_text, validate_sentences(context))) for context in contexts)
        steps = self.generator.iter_generation_steps(
            [build_context_lines(context_turns, self.is_dialogue_model) for context_turns in turns],
            [np.random.default_rng(seed) for seed in seeds],
            max_sentences=settings.sentences or _DEFAULT_MAX_SENTENCES,
            is_exact=bool(settings.sentences),
            temperature=settings.temperature,
            **({"draft_count": settings.drafts} if settings.drafts > 1 else {}),
        )
        passages = yield from replace_yields(steps, [list[str]() for _ in contexts])
        yield [redact_sentences(passage, self._matchers) if self.is_dialogue_model else passage for passage in passages]

    def _split_text(self, text: str) -> list[str]:
        return (
            split_prompt(text)
            if isinstance(self.generator, Solver)
            else split_document(Document(text), SplitSettings())
        )

"""A thinking model: it samples the concepts of a complete passage as a plan, and then decodes the plan to text."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from tercet.chat.reply_model import Reply, ReplyModel, ReplySteps
from tercet.concepts.space.model import ConceptSpace
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.completion import complete_contexts
from tercet.inference.steps import iter_while_active, replace_yields, run_steps
from tercet.keywords.thinking import PlanKeywords, SpeakKeywords, ThinkerGenerateKeywords, ThinkerReplyKeywords
from tercet.privacy.recitation import RecitationGuard
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.storage.manifest import REASONING_KIND
from tercet.storage.migrations import migrate_settings
from tercet.thinking.constraints import CompletionOptions, PlanConstraints
from tercet.thinking.evenness import SurprisalRegressor
from tercet.thinking.guides import GuideLoader
from tercet.thinking.plan import DenoisingOutline, Plan
from tercet.thinking.plan_decoder import PlanDecoder
from tercet.thinking.plan_sampler import PlanSampler
from tercet.thinking.planner import Planner, PlannerArchitecture
from tercet.thinking.reasoner.model import Reasoner
from tercet.thinking.replies import ReplyOptions, iter_reply_steps
from tercet.thinking.settings import PlanSettings, SpeakSettings, ThinkerGenerateSettings
from tercet.thinking.window_sampler import WindowSampler

PLANNER_FILE, SURPRISAL_FILE = "planner.safetensors", "information.safetensors"


class Thinker(ReplyModel[ReplyOptions]):
    """The public interface over a `PlanSampler`, with its `GuideLoader`, and a `PlanDecoder`."""

    def __init__(self, directory: Path, sampler: PlanSampler) -> None:
        self.directory, self.sampler = directory, sampler
        self.space, self.is_dialogue_model = sampler.space, sampler.is_dialogue_model
        self.recitation_guard = RecitationGuard.load_from(directory)
        self.decoder = PlanDecoder(self.space, self.is_dialogue_model, self.recitation_guard)

    @classmethod
    def load(cls, directory: PathLike, device: str = "auto", precision: str = "auto") -> Self:
        """Load the model that `train_thinker` saved in `directory`. `precision` is that of its decoder."""
        if read_manifest(directory).kind == REASONING_KIND:  # `train_thinker` saves either kind
            return cast(Self, Reasoner.load(directory, device, precision))
        manifest = read_manifest(directory, "thinking")
        space = ConceptSpace.load(Path(directory, "space"), device, precision)
        return cls(Path(directory), load_plan_sampler(Path(directory), manifest, space))

    @property
    def tokenizer(self) -> Any:
        return self.space.decoder.tokenizer

    @property
    def guide_names(self) -> list[str]:
        """The names that the keyword `guide` accepts."""
        return self.sampler.guide_loader.list_names()

    def generate(self, context: Sequence[str], **options: Unpack[ThinkerGenerateKeywords]) -> list[str]:
        """Plan and decode the sentences that follow `context`. `options` are those of `plan` and of `speak`."""
        return self.generate_batch([context], **options)[0]

    def generate_batch(
        self, contexts: Sequence[Sequence[str]], **options: Unpack[ThinkerGenerateKeywords]
    ) -> list[list[str]]:
        """Like `generate` for each context, but faster; rounding may change the text. Context i uses `seed + i`."""
        return complete_contexts(self, contexts, options)

    def plan(self, context: Sequence[str], **options: Unpack[PlanKeywords]) -> Plan:
        """Sample a plan that continues the sentences of `context`, or that replies to its turns."""
        return self.plan_batch([context], **options)[0]

    def plan_batch(self, contexts: Sequence[Sequence[str]], **options: Unpack[PlanKeywords]) -> list[Plan]:
        """Like `plan` for each context. Context i uses `seed + i`."""
        constraints, keywords = PlanConstraints.split_keywords(options)
        settings = PlanSettings.parse_keywords(keywords)
        seeds = range(settings.seed, settings.seed + len(contexts))
        groups = run_steps(self.sampler.iter_sampling_steps(contexts, seeds, constraints, settings))
        return [samples[0].plan for samples in groups]

    def replan(self, plan: Plan, *indices: int, **options: Unpack[PlanKeywords]) -> Plan:
        """Return a copy of `plan` with new concepts at `indices` and in all empty slots."""
        constraints, keywords = PlanConstraints.split_keywords(options)
        settings = PlanSettings.parse_keywords(keywords)
        return run_steps(self.sampler.iter_revision_steps(plan, indices, constraints, settings)).plan

    def speak(self, plan: Plan, **options: Unpack[SpeakKeywords]) -> list[str]:
        """Decode `plan` to sentences, after sampling a concept for each of its empty slots. `plan` is not modified."""
        return self.speak_batch([plan], **options)[0]

    def speak_batch(self, plans: Sequence[Plan], **options: Unpack[SpeakKeywords]) -> list[list[str]]:
        """Like `speak` for each plan. Plan i is decoded with `seed + i`."""
        settings = SpeakSettings.parse_keywords(options)
        complete_plans = [self.replan(plan, seed=settings.seed) for plan in plans]
        *_, passages = self.decoder.iter_passages(
            complete_plans, range(settings.seed, settings.seed + len(plans)), settings
        )
        return passages

    def outline(self, plan: Plan) -> list[str]:
        """Decode each concept of `plan` without context, and also store the result as its slot's `gist`."""
        self.sampler.validate_plan(plan)
        return run_steps(self.decoder.iter_outline_steps(plan))

    def score(self, context: Sequence[str], candidates: Sequence[str]) -> list[float]:
        """Score each candidate, a text of one or more sentences, as a continuation or reply. Higher is better."""
        return self.sampler.score_texts(context, candidates)

    def parse_completion_options(self, options: Mapping[str, Any]) -> CompletionOptions:
        """Validate the keywords of `generate`, without modifying `options`."""
        constraints, keywords = PlanConstraints.split_keywords(options)
        return CompletionOptions(ThinkerGenerateSettings.parse_keywords(keywords), constraints)

    def iter_completion_steps(
        self,
        contexts: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: CompletionOptions,
        is_active: ActivePredicate = is_always_active,
    ) -> Iterator[list[list[str]]]:
        """Sample and decode a plan for each context. Yield all passages so far after each denoising step and token."""
        return iter_while_active(self._iter_passages(contexts, seeds, settings, is_active), is_active, len(contexts))

    def iter_events(
        self,
        source: Sequence[str] | Plan,
        options: CompletionOptions,
        replan_indices: Sequence[int] = (),
        should_outline_steps: bool = True,
        should_outline_plan: bool = True,
    ) -> Iterator[DenoisingOutline | Plan | list[str] | None]:
        """Sample a plan after the context `source`, or revise the plan `source`, and decode it.

        Yield the outline of each denoising step, then the growing list of sentences, and last the plan, with each
        sentence in its slot. Yield None after every forward pass in between, so that the caller can do other work.
        """
        settings, constraints = options.settings, options.constraints
        if isinstance(source, Plan):
            sample = yield from self.sampler.iter_revision_steps(source, replan_indices, constraints, settings)
        else:
            [[sample, *_]] = yield from self.sampler.iter_sampling_steps(
                [source], [settings.seed], constraints, settings
            )
        if should_outline_steps:
            yield from self.decoder.iter_denoising_outlines(sample.plan, sample.trajectory)
        if should_outline_plan:
            yield from self.decoder.iter_outline_steps(sample.plan)
        reported_count = -1
        for [sentences] in self.decoder.iter_passages([sample.plan], [settings.seed], settings):
            yield list(sentences) if len(sentences) > reported_count else None
            reported_count = len(sentences)
        yield sample.plan

    def parse_reply_options(self, options: Mapping[str, Any]) -> ReplyOptions:
        return ReplyOptions.parse_keywords(options, self.space.is_decoder_pretrained)

    def iter_reply_steps(
        self,
        histories: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: ReplyOptions,
        is_active: ActivePredicate = is_always_active,
    ) -> ReplySteps:
        steps = iter_reply_steps(self.sampler, self.decoder, histories, seeds, settings, is_active)
        return iter_while_active(steps, is_active, len(histories))

    def _iter_passages(
        self,
        contexts: Sequence[Sequence[str]],
        seeds: Sequence[int],
        options: CompletionOptions,
        is_active: ActivePredicate,
    ) -> Iterator[list[list[str]]]:
        settings = options.settings
        planning_steps = self.sampler.iter_sampling_steps(contexts, seeds, options.constraints, settings, is_active)
        groups = yield from replace_yields(planning_steps, [list[str]() for _ in contexts])
        yield from self.decoder.iter_passages([samples[0].plan for samples in groups], seeds, settings, is_active)

    if TYPE_CHECKING:  # the inherited methods also accept the keywords of `generate`

        def reply(self, turns: Sequence[str], **options: Unpack[ThinkerReplyKeywords]) -> Reply: ...

        def reply_batch(
            self, histories: Sequence[Sequence[str]], **options: Unpack[ThinkerReplyKeywords]
        ) -> list[Reply]: ...

        def stream(self, turns: Sequence[str], **options: Unpack[ThinkerReplyKeywords]) -> Iterator[str]: ...


def load_plan_sampler(directory: Path, manifest: Manifest, space: ConceptSpace) -> PlanSampler:
    """Load the planner of the model in `directory`, with the backend and the device of the model's `space`."""
    architecture, data = PlannerArchitecture.from_settings(migrate_settings(manifest)), manifest.data
    planner = Planner(space.xp, space.meaning_width, architecture).load_weights(directory / PLANNER_FILE, space.device)
    regressor = SurprisalRegressor(space.xp, space.meaning_width).load_weights(directory / SURPRISAL_FILE, space.device)
    window_sampler = WindowSampler(planner, space.end_of_text, regressor, data["longest_plan"], data["longest_context"])
    return PlanSampler(space, window_sampler, GuideLoader(directory / PLANNER_FILE, planner), data["replies"])

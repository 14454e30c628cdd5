"""Training a guide by policy gradient over the denoising steps, with the planner and the decoder frozen."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import safetensors.torch
import torch

from tercet.concepts.networks import diffusion
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.corpus.input_conversion import DocumentInputs
from tercet.errors import SettingError
from tercet.keywords.thinking import GuideKeywords
from tercet.storage import Manifest, PathLike, read_manifest
from tercet.thinking.context import build_context_lines
from tercet.thinking.guides import GUIDE_FILE, create_guide, get_guide_directory
from tercet.thinking.model import load_plan_sampler
from tercet.thinking.plan import Slot
from tercet.thinking.plan_sampler import PlanSampler
from tercet.thinking.sentence_decoding import PlanDecodingState, iter_decoding_steps
from tercet.thinking.settings import PlanSettings, SpeakSettings
from tercet.thinking.train.documents import SegmentedDocument, iter_segmented_documents
from tercet.thinking.train.rewards import BatchReward, TextReward, load_reward
from tercet.thinking.train.settings import GuideSettings
from tercet.thinking.window_sampler import PlanState
from tercet.training.dataset import ShardedDataset, count_texts
from tercet.training.policy import TARGET_POLICY_STEPS, VALIDATION_BATCHES, compute_advantages, compute_policy_loss
from tercet.training.run import TrainingRun
from tercet.training.stage import ParameterGroup, Shard, Stage

_PROMPTS_PER_STEP, _STEPS_PER_EPOCH = 6, 200
_LEARNING_RATE = 0.06  # of the guide's values; its attention weights train at a tenth of it


def reinforce_thinker(
    model: PathLike,
    inputs: DocumentInputs,
    output: PathLike | None = None,
    *,
    reward: str | TextReward,
    name: str | None = None,
    classifier: str | None = None,
    force: bool = False,
    start_time: float | None = None,
    **options: Unpack[GuideKeywords],
) -> Manifest:
    """Train a guide on the prompts in `inputs`. Save it in `model` as `name`, or in `output`; return its manifest."""
    settings = GuideSettings.parse_keywords(options)
    manifest = read_manifest(model, "thinking")
    if (output is None) == (name is None):
        raise SettingError("Pass either --name, to save the guide in the model's directory, or -o DIR.")
    with TrainingRun(output or get_guide_directory(model, str(name)), "guide", settings, force, start_time) as run:
        sampler = load_plan_sampler(Path(model), manifest, TrainableSpace.load(Path(model, "space"), settings.device))
        if (settings.sentences or 0) > sampler.window_sampler.window:
            raise SettingError(f"--sentences must be at most {sampler.window_sampler.window}, the window of {model}.")
        compute_rewards, reward_fingerprint = load_reward(
            reward, classifier, sampler.space.get_conditional_decoder(), run.device
        )
        files = run.convert_inputs(inputs)
        documents = iter_segmented_documents(files, sampler.space.splitter, settings, settings.minutes, 1)
        reward_setting = {"reward": reward if isinstance(reward, str) else getattr(reward, "__name__", "a function")}
        prompts = run.prepare_dataset(
            lambda: (
                build_context_lines(turns, sampler.is_dialogue_model)
                for document in documents
                for turns in _list_prompts(document)
            ),
            list[str],
            count_texts,
            fingerprint_inputs=[sampler.guide_loader.planner_identity, reward_setting, classifier],
            fingerprint_suffix=reward_fingerprint,
        )
        if not run.is_finished:
            objective = PolicyObjective(sampler, compute_rewards, settings)
            _fit_guide(run, objective, prompts, reward_setting | {"classifier": classifier})
    return read_manifest(run.output)


def _list_prompts(document: SegmentedDocument) -> list[list[list[str]]]:
    """Return the turns of each prompt: a document's first sentence, or up to three turns before each trained reply."""
    if len(document.turns) == 1:
        return [[document.sentences[:1]]]
    return [
        document.turns[max(0, index - 3) : index] for index, is_trained in enumerate(document.trained) if is_trained
    ]


class PolicyObjective:
    """Creates a guide, and computes its policy-gradient loss."""

    def __init__(self, sampler: PlanSampler, compute_rewards: BatchReward, settings: GuideSettings) -> None:
        self.sampler, self.compute_rewards, self.settings = sampler, compute_rewards, settings
        self.guide = create_guide(sampler.window_sampler.planner).to(sampler.space.device)
        self.mean_rewards: list[float] = []  # one per call of `compute_loss`

    def compute_loss(self, prompts: Sequence[list[str]]) -> torch.Tensor:
        """Sample `settings.group` plans for each of `prompts`, and return the loss of their rewards."""
        window_sampler, group_size, defaults = self.sampler.window_sampler, self.settings.group, PlanSettings()
        with torch.autocast(self.sampler.space.device.type, enabled=False):
            states = self._create_states(prompts)
            windows = [range(len(state.slots)) for state in states]
            conditioning = window_sampler.build_conditioning(states, windows)
            x0, log_probs = diffusion.sample_as_policy(
                window_sampler.planner.build_denoiser(conditioning, self.guide),
                window_sampler.sample_noise(states, windows),
                window_sampler.planner.alpha_bars,
                defaults,
                defaults.guidance,
            )
            rewards = self._score_plans(prompts, [x0[row, window] for row, window in enumerate(windows)])
        self.mean_rewards.append(rewards.mean())
        policy_loss = compute_policy_loss(
            (log_probs * conditioning.is_sampled).sum(1), compute_advantages(rewards.reshape(-1, group_size))
        )
        return policy_loss + self.settings.guidance_penalty * self.guide.values.square().sum(1).mean()

    def summarize_rewards(self) -> dict[str, float]:
        """Return the mean reward over the first and over the last fifth of the steps."""
        count = math.ceil(len(self.mean_rewards) / 5)
        intervals = {"first_reward": self.mean_rewards[:count], "last_reward": self.mean_rewards[-count:]}
        return {name: round(float(np.mean(rewards)), 4) for name, rewards in intervals.items() if rewards}

    def _create_states(self, prompts: Sequence[list[str]]) -> list[PlanState]:
        """Return a group of states with empty slots for each prompt. All plans of a group have the same length."""
        group_size = self.settings.group
        states = self.sampler.create_states(prompts, torch.randint(2**31, (len(prompts),)).tolist(), group_size)
        if not self.settings.sentences:
            self.sampler.window_sampler.extend_slots(states[::group_size], PlanSettings())
        for row, state in enumerate(states):
            first_in_group = states[row - row % group_size]
            state.slots = [None] * (self.settings.sentences or len(first_in_group.slots))
            state.is_open_ended = first_in_group.is_open_ended
        return states

    def _score_plans(self, prompts: Sequence[list[str]], plans: Sequence[torch.Tensor]) -> np.ndarray:
        """Return the reward of each plan's text. Decoding is greedy, so that a reward depends on the plan alone."""
        space = self.sampler.space
        states = [
            PlanDecodingState(
                prompts[row // self.settings.group],
                [Slot(concept=embedding.tolist()) for embedding in space.denormalize_predictions(concepts)],
                seed=0,
            )
            for row, concepts in enumerate(plans)
        ]
        list(iter_decoding_steps(space, states, DecodingOptions(fidelity=SpeakSettings.fidelity)))
        return self.compute_rewards(states)


def _fit_guide(
    run: TrainingRun, objective: PolicyObjective, prompts: ShardedDataset[list[str]], reward_settings: dict[str, Any]
) -> None:
    def load_shard(shard_index: int) -> Shard[list[list[str]]]:
        shard_prompts = prompts.read_shard(shard_index)
        shape = (_STEPS_PER_EPOCH if shard_prompts else 0, _PROMPTS_PER_STEP)
        return Shard(
            lambda rng: [
                [shard_prompts[index] for index in indices] for indices in rng.integers(len(shard_prompts), size=shape)
            ],
            objective.compute_loss,
        )

    def iter_validation_losses() -> Iterator[tuple[float, float]]:
        torch.manual_seed(0)  # every validation samples the same noise
        for batch in load_shard(0).build_batches(np.random.default_rng(0))[:VALIDATION_BATCHES]:
            objective.compute_loss(batch)
            yield -objective.mean_rewards.pop(), 1  # removed, since the summary covers training steps only

    guide = objective.guide
    stage = Stage(
        "guidance",
        guide,
        load_shard,
        validation=iter_validation_losses,
        epochs=run.settings.epochs or 1,
        learning_rate=run.settings.learning_rate or _LEARNING_RATE,
        parameter_groups=[ParameterGroup([guide.keys, guide.position_embeddings, *guide.query.parameters()], 0.1)],
        is_fsdp_compatible=False,
        max_split_count=2,
        target_steps=TARGET_POLICY_STEPS,
    )
    run.limit_rounds(1)  # one shard has far more prompts than a run samples
    result = dataclasses.asdict(run.fit_stage(stage))
    run.save_model(
        lambda directory: safetensors.torch.save_file(guide.state_dict(), directory / GUIDE_FILE),
        reward_settings,
        {"prompts": len(prompts), "planner": objective.sampler.guide_loader.planner_identity},
        {"guidance": result | objective.summarize_rewards()},
    )

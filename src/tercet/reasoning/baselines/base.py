"""The interface of a baseline's generator, and its training inputs."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from tercet.concepts.space.model import ConceptSpace
from tercet.concepts.space.prompts import PromptBuilder
from tercet.inference.steps import Steps
from tercet.thinking.train.documents import TurnIndex
from tercet.training.bases import BaseModel
from tercet.training.run import TrainingRun
from tercet.training.stage import Stage


@dataclass(frozen=True)
class TrainingShard:
    sentences: list[str]
    turn_index: TurnIndex
    spans: list[range]  # the sentence indices of each document to train on
    vectors: np.ndarray  # the embeddings of `sentences`; empty unless the generator `needs_space`


@dataclass(frozen=True)
class TrainingInputs:
    base: BaseModel
    run: TrainingRun
    load_shard: Callable[[int], TrainingShard]  # by index; shard 0 is cached, and omits the validation documents
    validation_shard: TrainingShard  # only the validation documents
    space: ConceptSpace | None


class BaselineGenerator(abc.ABC):
    needs_space = False
    default_base: str | None = None  # None selects the base by the text's script
    prompt_builder: PromptBuilder

    @classmethod
    @abc.abstractmethod
    def from_inputs(cls, inputs: TrainingInputs) -> Self:
        """Return an untrained generator."""

    @classmethod
    @abc.abstractmethod
    def load_pretrained(cls, directory: Path, device: torch.device) -> Self:
        """Load the generator that `save_pretrained` wrote."""

    @abc.abstractmethod
    def save_pretrained(self, directory: Path) -> None:
        """Write the generator's files into the model directory `directory`."""

    @abc.abstractmethod
    def build_stage(self, inputs: TrainingInputs) -> Stage:
        """Return the stage that trains this generator."""

    @abc.abstractmethod
    def iter_generation_steps(
        self,
        contexts: Sequence[list[str]],  # sentences; in a dialogue, with `TURN_SEPARATOR` after each turn
        rngs: Sequence[np.random.Generator],  # one per context
        max_sentences: int,
        is_exact: bool,
        temperature: float,
    ) -> Steps[list[list[str]]]:
        """Return up to `max_sentences` sentences per context; if `is_exact`, that many, where the method allows it."""

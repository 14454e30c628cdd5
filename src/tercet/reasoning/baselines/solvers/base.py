"""The interface of a baseline for problems, with the storage and the batching that all of them share."""

import abc
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch import nn

from tercet.concepts.space.model import ConceptSpace
from tercet.errors import InputError
from tercet.inference.examples import Tokens
from tercet.inference.steps import Steps
from tercet.reasoning.baselines.solvers.network import SolverNetwork
from tercet.reasoning.baselines.solvers.tokenizer import ProblemTokenizer

MAX_PROBLEM_TOKENS = 8192
MAX_LENGTH_FACTOR = 8  # of a generated answer, over the longest training response
_GENERATION_BATCH_TOKENS = 16_384
_CONFIG_FILE, _WEIGHTS_FILE = "solver.json", "solver.safetensors"


class SolverConfig(msgspec.Struct, frozen=True):
    """The lengths are in tokens, and describe a sample of the training data."""

    width: int
    layer_count: int
    max_prompt_length: int
    max_response_length: int
    max_sentence_length: int  # in a response
    response_ratio: float  # of the longest response to its prompt
    target_size: int = 0  # planning-tokens: the concept dimension; encoding-diffusion: the output vocabulary's size


class EncodedProblem(NamedTuple):
    prompt: Tokens  # both end with the end token
    response: Tokens
    response_sentences: list[str]

    @property
    def token_count(self) -> int:
        return len(self.prompt) + len(self.response)


class Solver(nn.Module, abc.ABC):
    is_causal = False

    def __init__(self, tokenizer: ProblemTokenizer, config: SolverConfig) -> None:
        super().__init__()
        self.tokenizer, self.config, self.hidden_size = tokenizer, config, config.width
        self.mask_token = tokenizer.vocabulary_size
        self.network = SolverNetwork(tokenizer.vocabulary_size, config.width, config.layer_count, self.is_causal)
        self.sampling_steps: int | None = None  # of a diffusion; None selects the method's default

    @classmethod
    def from_sample(
        cls, tokenizer: ProblemTokenizer, config: SolverConfig, sample: list[EncodedProblem], space: ConceptSpace | None
    ) -> Self:
        """Return an untrained solver. `space` is passed to the methods that need one."""
        return cls(tokenizer, config)

    @classmethod
    def load_pretrained(cls, directory: Path, device: torch.device, *arguments: Any) -> Self:
        """Load a solver. `arguments` are the additional constructor arguments of a subclass."""
        config = msgspec.json.decode((directory / _CONFIG_FILE).read_bytes(), type=SolverConfig)
        solver = cls(ProblemTokenizer.load_pretrained(directory / "tokenizer"), config, *arguments)
        solver.load_state_dict(safetensors.torch.load_file(directory / _WEIGHTS_FILE))
        return solver.to(device).eval()

    def continue_from(self, previous: Self) -> Self:
        """Return the solver to train for `--from`: the weights of `previous`, with length limits that cover both."""
        longest = max(self.config, previous.config, key=lambda config: config.max_response_length)
        previous.config = msgspec.structs.replace(
            longest,
            max_prompt_length=max(self.config.max_prompt_length, previous.config.max_prompt_length),
            max_sentence_length=max(self.config.max_sentence_length, previous.config.max_sentence_length),
            target_size=previous.config.target_size,
        )
        return previous

    def save_pretrained(self, directory: Path) -> None:
        self.tokenizer.source.save_pretrained(directory / "tokenizer")
        safetensors.torch.save_model(self, str(directory / _WEIGHTS_FILE))
        (directory / _CONFIG_FILE).write_bytes(msgspec.json.encode(self.config))

    @abc.abstractmethod
    def compute_batch_loss(self, problems: Sequence[EncodedProblem]) -> torch.Tensor:
        """Return the mean loss of the responses."""

    @abc.abstractmethod
    def iter_answer_steps(
        self, prompts: list[Tokens], rngs: list[np.random.Generator], sentence_count: int | None, temperature: float
    ) -> Steps[list[list[str]]]:
        """Return the sentences of an answer to each of `prompts`, which have equal lengths."""

    @torch.no_grad()
    def iter_generation_steps(
        self,
        contexts: Sequence[list[str]],
        rngs: Sequence[np.random.Generator],
        max_sentences: int,
        is_exact: bool,
        temperature: float,
    ) -> Steps[list[list[str]]]:
        """Like `BaselineGenerator.iter_generation_steps`, but `max_sentences` applies only if `is_exact`."""
        prompts, rows_by_length = self.tokenizer.encode_passages(contexts), defaultdict[int, list[int]](list)
        for row, prompt in enumerate(prompts):
            if len(prompt) > MAX_PROBLEM_TOKENS:
                raise InputError(f"A prompt has {len(prompt):,} tokens. Shorten it to {MAX_PROBLEM_TOKENS:,}.")
            rows_by_length[len(prompt)].append(row)
        sentence_count, answers = max_sentences if is_exact else None, dict[int, list[str]]()
        for length, equal_rows in rows_by_length.items():
            batch_size = math.ceil(_GENERATION_BATCH_TOKENS / (length + self.config.max_response_length))
            for start in range(0, len(equal_rows), batch_size):
                rows = equal_rows[start : start + batch_size]
                batch_answers = yield from self.iter_answer_steps(
                    [prompts[row] for row in rows], [rngs[row] for row in rows], sentence_count, temperature
                )
                answers |= zip(rows, batch_answers, strict=True)
        return [answers[row][:sentence_count] for row in range(len(prompts))]

    def pad_tokens(self, rows: Sequence[Tokens], length: int, pad_token: int) -> torch.Tensor:
        """Return `rows` as a tensor [batch, length], right-padded or truncated."""
        padded = np.full((len(rows), length), pad_token)
        for padded_row, row in zip(padded, rows, strict=True):
            padded_row[: len(row)] = row[:length]
        return torch.tensor(padded, device=self.network.frequencies.device)


def sample_tokens(logits: torch.Tensor, rngs: Sequence[np.random.Generator], temperature: float) -> torch.Tensor:
    """Sample from `logits` [batch, ..., vocabulary], with one of `rngs` per row. A temperature of 0 is greedy."""
    if temperature:
        logits = logits + temperature * logits.new_tensor(np.stack([rng.gumbel(size=logits.shape[1:]) for rng in rngs]))
    return logits.argmax(-1)

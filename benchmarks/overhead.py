"""Time and memory to generate four sentences after a long context, with the default shapes and random weights.

Every method processes the complete context: a token model as tokens, and a concept model by encoding each sentence.
Sentences have 12 tokens and one candidate. The memory is that of the keys, values and states cached for the context.
"""

import itertools

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.harness import parse_arguments, time_call
from benchmarks.passage_metrics import BootstrapMean, read_stories
from tercet.concepts.backends import numpy_backend
from tercet.concepts.methods.two_tower import TwoTower
from tercet.concepts.settings import PredictSettings
from tercet.concepts.train.settings import ConceptSettings
from tercet.engines import create_engine
from tercet.inference.decoding import DecodingConstraints, SamplingOptions, sample_hypotheses
from tercet.lm import names
from tercet.lm.encoder import load_encoder
from tercet.lm.model import LanguageModel
from tercet.storage.migrations import FORMAT_7_DECODER
from tercet.thinking.evenness import SurprisalRegressor
from tercet.thinking.planner import Planner, PlannerArchitecture
from tercet.thinking.settings import PlanSettings
from tercet.thinking.train.settings import ThinkSettings
from tercet.thinking.window_sampler import PlanState, WindowSampler

SENTENCE_TOKENS, SENTENCE_COUNT = 12, 4
CONCEPT_DIMENSION = 384


class GenerationMethods:
    """Each `run_*` method takes the context as `sentences` and as `tokens`, and returns the cached bytes."""

    def __init__(self, max_context_tokens):
        config = AutoConfig.from_pretrained(
            FORMAT_7_DECODER, n_positions=max_context_tokens + 128, activation_function="gelu_pytorch_tanh"
        )
        self.model = LanguageModel(
            AutoModelForCausalLM.from_config(config), AutoTokenizer.from_pretrained(FORMAT_7_DECODER)
        )
        self.engine = create_engine(self.model)
        self.encoder = load_encoder(names.ENGLISH_ENCODER, torch.device("cpu"))
        self.two_tower = TwoTower(numpy_backend, CONCEPT_DIMENSION, ConceptSettings().architecture)
        settings = ThinkSettings()
        architecture = PlannerArchitecture.from_settings(settings.to_dict() | settings.resolved_sizes)
        self.window_sampler = WindowSampler(
            Planner(numpy_backend, CONCEPT_DIMENSION, architecture),
            end_of_text=np.zeros(CONCEPT_DIMENSION, np.float32),
            surprisal_regressor=SurprisalRegressor(numpy_backend, CONCEPT_DIMENSION),
            window=8,
            context_length=max_context_tokens,
        )
        for network in (self.two_tower, self.window_sampler.planner):
            for tensor in numpy_backend.get_tensors(network).values():
                tensor += np.random.default_rng(0).normal(0, 0.02, tensor.shape)

    def run_tokens(self, sentences, tokens):
        return self._generate_tokens(tokens, SENTENCE_COUNT * SENTENCE_TOKENS)

    def run_planning_tokens(self, sentences, tokens):
        return self.run_tokens(sentences, tokens + [0] * 4)

    def run_next_concept(self, sentences, tokens):
        context_encoder = self.two_tower.context_encoder
        context = context_encoder(self.encoder.encode_sentences(sentences)[None])
        for sentence in sentences[:SENTENCE_COUNT]:
            list(self.two_tower.iter_sampling_steps(context, 1, [np.random.default_rng(0)], PredictSettings()))
            cache_bytes = self._generate_tokens(tokens[-128:], SENTENCE_TOKENS)
            context = context_encoder.append_concepts(context, self.encoder.encode_sentences([sentence]))
        return cache_bytes + sum(tensor.nbytes for tensor in (context.states, *context.key_values))

    def run_complete_plan(self, sentences, tokens):
        concepts = self.encoder.encode_sentences(sentences)
        state = PlanState(concepts, [0] * len(concepts), np.random.default_rng(0), [None] * SENTENCE_COUNT)
        list(self.window_sampler.iter_filling_steps([state], PlanSettings()))
        cache_bytes = max(self._generate_tokens(tokens[-128:], SENTENCE_TOKENS) for _ in range(SENTENCE_COUNT))
        return cache_bytes + concepts.nbytes * (1 + 2 * len(self.window_sampler.planner.layers))

    def _generate_tokens(self, prompt, token_count):
        """Return the bytes of the KV cache that are in use afterwards."""
        self.engine.clear_prefix_cache()
        batch = self.engine.prefill_batch([prompt])
        constraints = DecodingConstraints(self.model.eos_token, token_count, token_count)
        sample_hypotheses(batch, constraints, SamplingOptions(50), [0])
        pool = self.engine.runner.pool
        return pool.kv_cache.nbytes * pool.count_used_slots() / pool.slot_count


@torch.no_grad()
def main():
    options = parse_arguments(__doc__, lengths=[100, 300, 1000, 3000, 10_000], runs=3)
    methods = GenerationMethods(max(options.lengths))
    sentences = list(itertools.chain(*read_stories(options.data, 0, 1000)))
    sentence_tokens = methods.model.encode_texts([f" {sentence}\n" for sentence in sentences])
    for length in options.lengths:
        count = int(np.searchsorted(np.cumsum(list(map(len, sentence_tokens))), length)) + 1
        context, cells = (sentences[:count], list(itertools.chain(*sentence_tokens[:count]))[:length]), []
        for name in ("tokens", "planning_tokens", "next_concept", "complete_plan"):
            method = getattr(methods, f"run_{name}")
            if length == options.lengths[0]:
                method(*context)  # compiles the kernels
            seconds, cache_bytes = zip(*(time_call(method, *context) for _ in range(options.runs)), strict=True)
            cells.append(f"{name} {BootstrapMean(seconds):.2f} s, {cache_bytes[0] / 2**20:.0f} MB")
        print(f"{length:,} tokens: {'; '.join(cells)}")


if __name__ == "__main__":
    main()

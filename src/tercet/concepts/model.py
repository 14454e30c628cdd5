"""A concept model: its method predicts the next sentence's vector, and its space decodes that vector to text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from tercet.concepts.backends import Array, convert_like, numpy_backend, stack_padded, to_numpy
from tercet.concepts.methods import METHOD_EXTENSIONS, METHODS, reject_unused_settings, warn_unused_settings
from tercet.concepts.methods.base import Method, RowRngs
from tercet.concepts.networks.architecture import MethodArchitecture
from tercet.concepts.networks.blocks import EncodedContext
from tercet.concepts.settings import GenerateSettings, PredictSettings
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.space.model import ConceptSpace, encode_passages, validate_sentences
from tercet.concepts.space.serialization import compute_space_identity, load_components
from tercet.corpus.document_record import Document
from tercet.corpus.sentences import split_document
from tercet.errors import InputError, ModelError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.steps import Steps, iter_to_last, iter_while_active, run_steps
from tercet.keywords.concepts import GenerateKeywords
from tercet.metrics.vectors import compute_cosines
from tercet.privacy.recitation import RecitationGuard
from tercet.storage import Manifest, PathLike, migrations, read_manifest

WEIGHTS_FILE = "model.safetensors"
RESPONSE_MARKER = "[MODEL]:"  # its concept separates a prompt from its response

# The cosine similarities above which a concept counts as the end of text, or as a repetition of the previous one. They
# apply to normalized concepts, because some encoders give any two sentences a high similarity. Guidance distorts the
# end of text, so its threshold is lower.
_END_THRESHOLD, _REPETITION_THRESHOLD = 0.75, 0.9
_BATCH_SIZE = 256  # contexts
_DEFAULT_RANKED_COUNT = 8  # concepts sampled for a ranker

type Ranker = ConceptModel | PathLike | None
type _History = list[Array]  # one normalized concept per sentence


@dataclass(frozen=True)
class Prediction:
    text: str
    concept: np.ndarray  # [space.dimension], with zeros for the token code


@dataclass
class _GenerationState:
    """One context, and the sentences generated after it so far."""

    sentences: list[str]
    history: _History
    rng: np.random.Generator
    predictions: list[Prediction] = field(default_factory=list)
    is_active: bool = True


class ConceptModel:
    def __init__(self, space: ConceptSpace, method: Method, manifest: Manifest, guard: RecitationGuard | None) -> None:
        self.space, self.method, self.method_name = space, method, manifest.settings["method"]
        self.recitation_guard = guard
        self._prefix = [space.end_of_text] if migrations.has_end_of_text(manifest) else []
        self._suffix = list(space.encode_concepts([RESPONSE_MARKER])) if manifest.data.get("responds") else []
        self.window: int = manifest.data["longest"] - 1 - len(self._prefix)  # the maximum context length, in sentences

    @classmethod
    def load(cls, directory: PathLike, device: str = "auto", space: ConceptSpace | None = None) -> Self:
        """Load the model in `directory`. Pass another model's `space` to reuse it instead of loading a second copy."""
        manifest, space_directory = read_manifest(directory, "concepts"), Path(directory, "space")
        architecture = MethodArchitecture.from_settings(migrations.migrate_settings(manifest))
        method_class = METHOD_EXTENSIONS.require_extension(architecture.method, directory)
        uses_torch = architecture.method not in METHODS  # so that a custom method can use any of torch's layers
        space = space or ConceptSpace(**vars(load_components(space_directory, device, None, uses_torch)))
        if space.identity != compute_space_identity(read_manifest(space_directory)):
            raise ModelError(
                f"{directory} was trained in another space than {space.directory}, so their vectors are incompatible. "
                "Use its own space, or train it again with this one as --space."
            )
        if uses_torch and space.xp is numpy_backend:
            return cls.load(directory, "cpu")
        method = method_class(space.xp, space.meaning_width, architecture)
        method.load_weights(Path(directory, WEIGHTS_FILE), space.device)
        return cls(space, method, manifest, RecitationGuard.load_from(directory))

    @property
    def tokenizer(self) -> Any:
        return self.space.decoder.tokenizer

    def generate(self, context: Sequence[str], ranker: Ranker = None, **options: Unpack[GenerateKeywords]) -> list[str]:
        """Return the sentences that follow the sentences of `context`. The other arguments are those of `predict`."""
        return [prediction.text for prediction in self.predict([context], ranker, **options)[0]]

    def predict(
        self, contexts: Sequence[Sequence[str]], ranker: Ranker = None, **options: Unpack[GenerateKeywords]
    ) -> list[list[Prediction]]:
        """Return the sentences that follow each of `contexts`, each with the concept that it was decoded from.

        Of several sampled concepts, select the one that `ranker` scores highest. `options` are `GenerateSettings`.
        """
        settings, ranker = GenerateSettings.parse_keywords(options), self._resolve_ranker(ranker)
        warn_unused_settings(self.method_name, settings)
        predictions = []
        for states in self._iter_batches(contexts, settings.seed):
            run_steps(self._iter_generation_steps(states, ranker, settings))
            predictions += [state.predictions for state in states]
        return predictions

    def parse_completion_options(self, options: Mapping[str, Any]) -> GenerateSettings:
        settings = GenerateSettings.parse_keywords(options)
        reject_unused_settings(self.method_name, settings)
        return settings

    def iter_completion_steps(
        self,
        contexts: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: GenerateSettings,
        is_active: ActivePredicate = is_always_active,
    ) -> Iterator[list[list[str]]]:
        """After each forward pass, yield the result of `generate` so far, for each of `contexts` and its seed."""
        states = self._build_states(contexts, [[seed, 0] for seed in seeds])
        for _ in iter_while_active(self._iter_generation_steps(states, None, settings), is_active, len(states)):
            yield [[prediction.text for prediction in state.predictions] for state in states]
            for index, state in enumerate(states):
                state.is_active = is_active(index)

    def predict_embeddings(
        self, contexts: Sequence[Sequence[str]], ranker: "ConceptModel | None", settings: PredictSettings
    ) -> np.ndarray:
        """Return the concept that follows each of `contexts`: denormalized, but otherwise as the method samples it."""
        concepts = [
            run_steps(self._iter_next_steps(self._encode_states(states), states, ranker, settings, True))
            for states in self._iter_batches(contexts, settings.seed)
        ]
        return to_numpy(self.space.scaler.denormalize_vectors(self.space.xp.concat(concepts)))

    def score(self, context: Sequence[str], candidates: Sequence[str]) -> list[float]:
        """Score each of `candidates` as the sentence after `context`. Higher is better; methods differ in scale."""
        return self.score_batch([context], [candidates])[0]

    def score_batch(self, contexts: Sequence[Sequence[str]], candidates: Sequence[Sequence[str]]) -> list[list[float]]:
        """Return `score(contexts[i], candidates[i])` for each i."""
        if len(contexts) != len(candidates):
            raise InputError(f"There are {len(contexts)} contexts, but {len(candidates)} lists of candidates.")
        scores: list[list[float]] = []
        for states in self._iter_batches(contexts, 0):
            groups = candidates[len(scores) : len(scores) + len(states)]
            concepts = encode_passages(self.space, list(map(validate_sentences, groups)))
            context = self._encode_states(states)
            padded_scores = self.method.score_candidates(context, stack_padded(concepts, 1)).tolist()
            scores += [row[: len(group)] for row, group in zip(padded_scores, concepts, strict=True)]
        return scores

    def _resolve_ranker(self, ranker: Ranker) -> "ConceptModel | None":
        """Verify that `ranker` can rank this model's concepts, and load it if it is a directory."""
        if ranker is not None and not self.method.is_stochastic:
            raise ModelError(
                f"A ranker needs several concepts to choose from, but {self.method_name} predicts only one."
            )
        if not isinstance(ranker, ConceptModel):
            return None if ranker is None else self.load(ranker, space=self.space)
        if ranker.space.identity != self.space.identity:
            raise ModelError(f"The ranker was trained in another space than {self.space.directory}. Train both in one.")
        return ranker

    def _iter_batches(self, contexts: Sequence[Sequence[str]], seed: int) -> Iterator[list[_GenerationState]]:
        for indices in itertools.batched(range(len(contexts)), _BATCH_SIZE):
            yield self._build_states([contexts[index] for index in indices], [[seed, index] for index in indices])

    def _build_states(self, contexts: Sequence[Sequence[str]], seeds: Sequence[list[int]]) -> list[_GenerationState]:
        split_settings = self.space.splitter.settings
        texts = [split_document(Document(sentences=validate_sentences(text)), split_settings) for text in contexts]
        histories = encode_passages(self.space, [text[max(0, len(text) - self.window) :] for text in texts])
        return [
            _GenerationState(text, [*history, *self._suffix], np.random.default_rng(seed))
            for text, history, seed in zip(texts, histories, seeds, strict=True)
        ]

    def _iter_generation_steps(
        self, states: list[_GenerationState], ranker: "ConceptModel | None", settings: GenerateSettings
    ) -> Steps[None]:
        """Append one sentence to each unfinished state, up to `settings.sentences` times."""
        decoding_options = DecodingOptions.from_settings(settings)
        context = self._encode_states(states)
        for step in range(settings.sentences):
            can_end = settings.stop and step > 0
            concepts = yield from self._iter_next_steps(context, states, ranker, settings, can_end)
            is_active = np.array([state.is_active for state in states])
            if can_end:
                similarities = _compute_cosines(concepts, self.space.xp.stack([s.history[-1] for s in states]))
                is_active &= ~self._is_end_of_text(concepts) & (similarities <= _REPETITION_THRESHOLD)
            indices = np.flatnonzero(is_active).tolist()
            if not indices:
                return
            states, context = [states[index] for index in indices], context[indices]
            embeddings = self.space.denormalize_predictions(concepts[indices])
            seeds = [int(state.rng.integers(2**32)) for state in states]
            sentences, decoded_concepts = yield from self.space.iter_decoding_steps(
                embeddings, [state.sentences for state in states], decoding_options, seeds, self.recitation_guard
            )
            vectors = np.pad(embeddings, ((0, 0), (0, self.space.dimension - self.space.meaning_width)))
            for state, sentence, concept, vector in zip(states, sentences, decoded_concepts, vectors, strict=True):
                state.sentences.append(sentence)
                state.history.append(concept)  # not the predicted concept, so that the model continues the actual text
                state.predictions.append(Prediction(sentence, vector))
            yield
            if step + 1 == settings.sentences:
                return
            if max(len(state.history) for state in states) <= self.window:
                context = self.method.context_encoder.append_concepts(context, decoded_concepts)
            else:
                context = self._encode_states(states)

    def _iter_next_steps(
        self,
        context: EncodedContext,
        states: list[_GenerationState],
        ranker: "ConceptModel | None",
        settings: PredictSettings,
        can_end: bool,
    ) -> Steps[Array]:
        """Sample a concept for each state. Unless `can_end`, resample an end of text with an ever shorter history."""
        histories, rngs = [state.history[-self.window :] for state in states], [state.rng for state in states]
        concepts = yield from self._iter_best_steps(context, histories, rngs, ranker, settings)
        while not can_end:
            indices = [i for i, is_end in enumerate(self._is_end_of_text(concepts).tolist()) if is_end and histories[i]]
            if not indices:
                break
            for index in indices:
                histories[index] = histories[index][1 + len(histories[index]) // 8 :]
            shortened = [histories[index] for index in indices]
            concepts[indices] = yield from self._iter_best_steps(
                self._encode_histories(shortened), shortened, [rngs[index] for index in indices], ranker, settings
            )
        return concepts

    def _iter_best_steps(
        self,
        context: EncodedContext,
        histories: list[_History],
        rngs: RowRngs,
        ranker: "ConceptModel | None",
        settings: PredictSettings,
    ) -> Steps[Array]:
        """Sample `settings.candidates` concepts per row, and return the one that `ranker` or this model scores best."""
        count = settings.candidates or (1 if ranker is None else _DEFAULT_RANKED_COUNT)
        samples = yield from iter_to_last(self.method.iter_sampling_steps(context, count, rngs, settings))
        if count == 1:
            return self.space.xp.copy_array(samples[:, 0])
        # Score each sample at the norm of an encoded sentence.
        rescaled = self.space.scaler.normalize_vectors(self.space.denormalize_predictions(samples))
        if ranker is None or ranker is self:
            scores = self.method.score_candidates(context, rescaled)
        else:
            scores = convert_like(ranker._score_samples(histories, to_numpy(rescaled)), samples)
        return self.space.xp.take_along_axis(samples, scores.argmax(1)[:, None, None], 1)[:, 0]

    def _score_samples(self, histories: list[_History], samples: np.ndarray) -> np.ndarray:
        """Score the `samples` of another model, whose `histories` may be of another backend or device."""
        reference = self.space.end_of_text
        rows = [[convert_like(to_numpy(concept), reference) for concept in history] for history in histories]
        return to_numpy(self.method.score_candidates(self._encode_histories(rows), convert_like(samples, reference)))

    def _encode_states(self, states: Sequence[_GenerationState]) -> EncodedContext:
        return self._encode_histories([state.history for state in states])

    def _encode_histories(self, histories: Sequence[_History]) -> EncodedContext:
        xp, rows = self.space.xp, [[*self._prefix, *history[-self.window :]] for history in histories]
        concepts = stack_padded([xp.stack(row) if row else self.space.end_of_text[None][:0] for row in rows], 1)
        return self.method.context_encoder(concepts, xp.asarray(list(map(len, rows)), device=self.space.device))

    def _is_end_of_text(self, concepts: Array) -> np.ndarray:
        return _compute_cosines(concepts, self.space.end_of_text) > _END_THRESHOLD


def _compute_cosines(concepts: Array, others: Array) -> np.ndarray:
    return compute_cosines(to_numpy(concepts), to_numpy(others))

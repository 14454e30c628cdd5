"""A concept space: encodes sentences as vectors, and decodes vectors to sentences.

A vector is the encoder's semantic embedding, which concept models read and predict. A concept is that embedding after
scaling. In a space that was trained with `wording`, a token code follows it, which no model predicts.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from tercet.concepts.backends import Array, Backend, convert_like, to_numpy
from tercet.concepts.settings import DecodeSettings
from tercet.concepts.space.decoder import ConditionalDecoder, Contexts, Decoder, DecodingOptions
from tercet.concepts.space.embedder import CHUNK_ROWS
from tercet.concepts.space.lexical import LexicalLayer, split_encoder
from tercet.concepts.space.quantizer import Quantizer
from tercet.concepts.space.serialization import SpaceComponents, load_components
from tercet.corpus.document_record import Document
from tercet.errors import InputError, ModelError
from tercet.inference.encoder import SentenceEncoder
from tercet.inference.ranking import rank_candidates
from tercet.inference.steps import Steps, run_steps
from tercet.metrics.vectors import compute_cosines
from tercet.privacy.forbidden import REDACTED_SENTENCE, TextMatcher, detect_forbidden
from tercet.storage import PathLike
from tercet.text.unicode import replace_surrogates

END_OF_TEXT = "End of text."

_EXACT_COSINE = 0.99  # of a decoded sentence with a clean vector, from which it counts as that vector's sentence
_BEAM_COUNT = 4


class ConceptSpace(SpaceComponents):
    @classmethod
    def load(cls, directory: PathLike, device: str = "auto", precision: str | None = None) -> Self:
        """Load a saved space. `precision` is auto, int8 or float32. Without it, the decoder is loaded on first use."""
        return cls(**vars(load_components(directory, device, precision)))

    @property
    def encoder(self) -> SentenceEncoder:
        return self.embedder.encoder

    @property
    def backbone(self) -> SentenceEncoder:
        """The pretrained part of `encoder`."""
        return split_encoder(self.encoder)[0]

    @property
    def lexical(self) -> LexicalLayer | None:
        return split_encoder(self.encoder)[1]

    @property
    def decoder(self) -> Decoder:
        return self.get_decoder()

    @property
    def xp(self) -> Backend:
        """The backend of the space's concepts, and of every network over them."""
        return self.scaler.xp

    @property
    def device(self) -> Any:
        return self.scaler.median.device

    @property
    def dimension(self) -> int:
        return self.embedder.dimension

    @property
    def meaning_width(self) -> int:
        """The dimension of the semantic embedding."""
        return self.encoder.dimension

    @functools.cached_property
    def end_of_text(self) -> Array:
        """The concept that terminates every document."""
        return self.encode_concepts([END_OF_TEXT])[0]

    def get_conditional_decoder(self) -> ConditionalDecoder:
        """Return the decoder for a caller that needs its language model. Raise `ModelError` for SONAR."""
        if not isinstance(self.decoder, ConditionalDecoder):
            raise ModelError(
                f"{self.directory} is SONAR, whose decoder cannot read a context. Train a space without --sonar."
            )
        return self.decoder

    def sentences(self, text: str) -> list[str]:
        """Split `text` with the settings that split the space's training text."""
        return self.splitter.split_document(Document(validate_sentences([text])[0]))

    def encode(self, sentences: Sequence[str]) -> np.ndarray:  # [sentences, dimension]
        return self.embedder.encode_sentences(validate_sentences(sentences))

    def encode_concepts(self, sentences: Sequence[str]) -> Array:  # [sentences, semantic dimension]
        return self.scaler.normalize_vectors(self.encoder.encode_sentences(sentences))

    def encode_meanings(self, sentences: Sequence[str]) -> Array:  # [sentences, semantic dimension]
        """Return the pretrained part of each sentence's concept. It steers by meaning, instead of by wording."""
        residual_norm = float(self.lexical.network.residual_norm) if self.lexical else 0
        return self.scaler.normalize_vectors(self.backbone.encode_sentences(sentences) / math.hypot(1, residual_norm))

    def decode(
        self,
        vectors: np.ndarray,
        contexts: Contexts = None,
        temperature: float = DecodeSettings.temperature,
        seed: int = DecodeSettings.seed,
    ) -> list[str]:
        """Return a sentence for each row of `vectors`, which is a complete vector or only a semantic embedding.

        A row with a readable token code is reconstructed from that code. Any other row is generated from its semantic
        embedding, as a continuation of its entry in `contexts` if those are passed.
        """
        vectors = self.embedder.validate_vectors(vectors, allows_semantic_only=True)
        settings = DecodeSettings(temperature=temperature, seed=seed)
        if contexts is not None and len(contexts) != len(vectors):
            raise InputError(f"There are {len(vectors)} vectors and {len(contexts)} contexts. Pass one per vector.")
        sentences: list[str] = []
        for start in range(0, len(vectors), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            chunk_contexts = None if contexts is None else list(map(validate_sentences, contexts[rows]))
            sentences += self._decode_chunk(convert_like(vectors[rows], self.scaler.median), chunk_contexts, settings)
        return sentences

    def denormalize_predictions(self, concepts: Array) -> np.ndarray:  # [..., semantic dimension]
        """Convert predicted `concepts` to semantic embeddings that have the norm of real ones."""
        return self.embedder.restore_norm(to_numpy(self.scaler.denormalize_vectors(concepts)))

    def decode_predictions(
        self, embeddings: np.ndarray, contexts: Contexts, options: DecodingOptions, seeds: Sequence[int]
    ) -> list[str]:
        """Return the sentences of `iter_decoding_steps`."""
        return run_steps(self.iter_decoding_steps(embeddings, contexts, options, seeds))[0]

    def iter_decoding_steps(
        self,
        embeddings: np.ndarray,
        contexts: Contexts,
        options: DecodingOptions,
        seeds: Sequence[int],
        guard: TextMatcher | None = None,
    ) -> Steps[tuple[list[str], Array]]:
        """Return the best candidate sentence for each of the predicted `embeddings`, and the concepts of those.

        The best candidate has the highest cosine with the prediction, among those that do not occur in the context.
        If `guard` is passed and all candidates are forbidden, the sentence is redacted.
        """
        concepts = self.scaler.normalize_vectors(embeddings)
        candidates = yield from self.decoder.iter_decoding_steps(concepts, None, contexts, options, seeds)
        candidate_embeddings = self.encoder.encode_sentences([text for texts in candidates for text in texts]).reshape(
            len(candidates), options.candidate_count, -1
        )
        rows = zip(candidates, contexts or [()] * len(candidates), strict=True)
        is_repeat = np.array([[text in context for text in texts] for texts, context in rows])
        scores = compute_cosines(candidate_embeddings, embeddings[:, None]) - 2 * is_repeat  # 2 is a cosine's range
        if guard:
            is_forbidden = np.array([detect_forbidden(texts, [guard]) for texts in candidates])
            scores -= 4 * is_forbidden
            candidates = np.where(is_forbidden, REDACTED_SENTENCE, np.array(candidates, object)).tolist()
        best_indices = [rank_candidates(range(len(row)), filters=[], scorers=[row.item])[0] for row in scores]
        return (
            [texts[index] for texts, index in zip(candidates, best_indices, strict=True)],
            self.scaler.normalize_vectors(candidate_embeddings[np.arange(len(candidates)), best_indices]),
        )

    def quantize(self, vectors: np.ndarray) -> np.ndarray:
        """Return codes [n, parts, depth]. The parts are the semantic embedding and, if there is one, the token code."""
        return self._get_quantizer().encode_vectors(
            self.scaler.normalize_vectors(self.embedder.validate_vectors(vectors))
        )

    def dequantize(self, codes: np.ndarray) -> np.ndarray:
        """Reconstruct vectors from the `codes` of `quantize`. Truncating the last axis gives coarser vectors."""
        return to_numpy(self.scaler.denormalize_vectors(self._get_quantizer().decode_codes(np.asarray(codes))))

    def _decode_chunk(self, vectors: Array, contexts: Contexts, settings: DecodeSettings) -> list[str]:
        concepts = self.scaler.normalize_vectors(vectors[:, : self.meaning_width])
        amplitudes = self.noise_estimator.estimate_amplitudes(concepts)
        sentences: dict[int, str] = {}
        token_code = self.embedder.token_code
        if token_code is not None and vectors.shape[1] == self.dimension:
            likelihoods = token_code.compute_likelihoods(vectors[:, self.meaning_width :])
            rows = list(likelihoods)
            reconstructed = self.get_conditional_decoder().reconstruct_sentences(
                concepts[rows], amplitudes[rows], list(likelihoods.values()), token_code.token_features
            )
            sentences = dict(zip(rows, reconstructed, strict=True))
        rows = [row for row in range(len(vectors)) if row not in sentences]

        def generate_sentences(rows: list[int], amplitudes: Array, options: DecodingOptions) -> list[list[str]]:
            row_contexts = None if contexts is None else [contexts[row] for row in rows]
            seeds = [settings.seed] * len(rows)
            return run_steps(self.decoder.iter_decoding_steps(concepts[rows], amplitudes, row_contexts, options, seeds))

        groups = generate_sentences(rows, amplitudes[rows], DecodingOptions(settings.temperature))
        sentences |= {row: texts[0] for row, texts in zip(rows, groups, strict=True)}
        if self.lexical and rows:
            # The lexical layer trusts a vector that looks clean, such as a midpoint. The cosine with the first attempt
            # estimates how much of it is one sentence's, so it is the amplitude for a second attempt.
            cosines = self._compute_cosines([sentences[row] for row in rows], concepts[rows])
            is_inexact = cosines < _EXACT_COSINE
            rows = list(itertools.compress(rows, is_inexact))
            options = DecodingOptions(settings.temperature)
            if not settings.temperature:
                options = DecodingOptions(candidate_count=_BEAM_COUNT, uses_beam_search=True)
            groups = generate_sentences(rows, convert_like(cosines[is_inexact].clip(min=0), concepts), options)
            for row, texts in zip(rows, groups, strict=True):
                sentences[row] = texts[self._compute_cosines(texts, concepts[row]).argmax()]
        return [sentences[row] for row in range(len(vectors))]

    def _compute_cosines(self, sentences: list[str], concepts: Array) -> np.ndarray:
        """Compare generated `sentences` with `concepts`. Only the part within the encoder's limit is encoded."""
        segments = [self.embedder.split_long_sentences([sentence])[0] for sentence in sentences]
        return compute_cosines(to_numpy(self.encode_concepts(segments)), to_numpy(concepts))

    def _get_quantizer(self) -> Quantizer:
        if self.quantizer is None:
            raise ModelError("This space has no codebooks. Train it again with `tercet concepts space`.")
        return self.quantizer


def encode_passages(space: ConceptSpace, passages: Sequence[list[str]]) -> Sequence[Array]:
    """Return the concepts [sentences, semantic dimension] of each of `passages`, encoded in one batch."""
    sentences = [sentence for passage in passages for sentence in passage]
    concepts, offsets = space.encode_concepts(sentences), itertools.accumulate(map(len, passages), initial=0)
    return [concepts[start:stop] for start, stop in itertools.pairwise(offsets)]


def validate_sentences(sentences: Sequence[str]) -> list[str]:
    """Return `sentences` as a list that a tokenizer accepts. Raise `InputError` for a bare string or a non-string."""
    sentence_list = list(sentences)
    if isinstance(sentences, str) or not all(isinstance(sentence, str) for sentence in sentence_list):
        raise InputError('Pass a list of sentences, such as ["It rained."], in which each one is a string.')
    return replace_surrogates(sentence_list)

"""The reconstruction quality of a space: by sentence length, under noise, and after quantization.

Only the dimensions that concept models predict are decoded, so a token code does not count.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from tercet.concepts.evaluation.fragility import NOISE_LEVELS, add_scaled_noise
from tercet.concepts.settings import InspectSettings
from tercet.concepts.space.model import ConceptSpace
from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.corpus.sampling import sample_reservoir
from tercet.errors import InputError
from tercet.keywords.concepts import InspectKeywords
from tercet.metrics.texts import compute_autobleu, compute_chrf
from tercet.metrics.vectors import compute_cosines
from tercet.progress import track_progress
from tercet.storage import PathLike

_RESERVOIR_SENTENCES = 100_000  # from which the samples are taken
_LENGTH_BUCKETS = (25, 50, 75, 100, 150, 200)  # upper bounds in characters; multiples of 100 follow
_CODEBOOK_DEPTHS = (1, 2, 4, 8, 16, 24, 32)
_INTERPOLATION_POINT_COUNT = 7


@dataclass(frozen=True)
class SentenceFragility:
    sentence: str
    fragility: float  # the cosine distance of the decoded sentence, averaged over the noise levels


@dataclass(frozen=True)
class InterpolationPoint:
    share: float  # the interpolation weight of the second sentence
    sentence: str


@dataclass(frozen=True)
class Inspection:
    autobleu: float
    chrf: float
    by_length: dict[int, float]  # AutoBLEU by the upper bound of the length in characters
    by_noise: dict[float, float]  # AutoBLEU by α
    by_depth: dict[int, float]  # AutoBLEU by codebook count
    fragility: list[SentenceFragility]  # in descending order
    line: list[InterpolationPoint]  # the linear interpolation; field names are the keys of `--json`

    @property
    def curves(self) -> dict[str, dict[Any, float]]:
        """The three AutoBLEU curves, by axis label."""
        return {"characters, at most": self.by_length, "noise α": self.by_noise, "codebooks": self.by_depth}


def inspect_space(
    space: ConceptSpace | PathLike,
    inputs: Inputs,
    between: Sequence[str] | None = None,
    **options: Unpack[InspectKeywords],
) -> Inspection:
    """Measure `space` on sampled sentences. `between` is the pair to interpolate, by default two of the sample."""
    settings = InspectSettings.parse_keywords(options)
    space = space if isinstance(space, ConceptSpace) else ConceptSpace.load(space)
    rng = np.random.default_rng(settings.seed)
    reservoir, _ = sample_reservoir(
        (
            sentence
            for text in space.splitter.iter_texts(inputs, settings.encoding, settings.column)
            for sentence in text.sentences
        ),
        max(settings.samples, _RESERVOIR_SENTENCES),
        settings.seed,
    )
    unique_sentences = list(dict.fromkeys(reservoir))
    if len(unique_sentences) < 2:
        raise InputError(f"{describe_files(list_files(inputs))} needs at least two different sentences.")
    sentences = space.embedder.split_long_sentences(
        unique_sentences[index] for index in rng.permutation(len(unique_sentences))[: settings.samples]
    )
    interpolation_points = interpolate_sentences(space, *(between or sentences[:2]))
    complete_vectors = space.encode(sentences)
    vectors = complete_vectors[:, : space.meaning_width]
    by_noise, by_depth, cosines = {}, {}, []
    with track_progress("inspecting") as report_progress:
        for alpha in NOISE_LEVELS:
            decoded = space.decode(add_scaled_noise(space, vectors, alpha, rng))
            by_noise[alpha] = compute_autobleu(decoded, sentences)
            cosines.append(compute_cosines(space.encoder.encode_sentences(decoded), vectors))
            report_progress(alpha / 2)
        if space.quantizer is not None:
            codes = space.quantize(complete_vectors)
            for depth in (*_CODEBOOK_DEPTHS, codes.shape[2]):
                quantized = space.dequantize(codes[..., :depth])[:, : space.meaning_width]
                by_depth[depth] = compute_autobleu(space.decode(quantized), sentences)
                report_progress(0.5 + len(by_depth) / (2 * len(_CODEBOOK_DEPTHS) + 2))
    fragilities = map(SentenceFragility, sentences, (1 - np.mean(cosines, 0)).tolist())
    decoded = space.decode(vectors)
    return Inspection(
        autobleu=compute_autobleu(decoded, sentences),
        chrf=compute_chrf(decoded, sentences),
        by_length=_compute_autobleu_by_length(decoded, sentences),
        by_noise=by_noise,
        by_depth=by_depth,
        fragility=sorted(fragilities, key=lambda entry: -entry.fragility),
        line=interpolation_points,
    )


def interpolate_sentences(space: ConceptSpace, first: str, second: str) -> list[InterpolationPoint]:
    weights = np.linspace(0, 1, _INTERPOLATION_POINT_COUNT)
    start, end = space.encode([first, second])[:, : space.meaning_width]
    vectors = start + weights[:, None] * (end - start)
    return list(map(InterpolationPoint, weights.tolist(), space.decode(vectors)))


def _compute_autobleu_by_length(decoded: list[str], references: list[str]) -> dict[int, float]:
    buckets: dict[int, list[tuple[str, str]]] = {}
    for text, reference in zip(decoded, references, strict=True):
        length = len(reference)
        bound = next((bound for bound in _LENGTH_BUCKETS if length <= bound), 100 * math.ceil(length / 100))
        buckets.setdefault(bound, []).append((text, reference))
    return {bound: compute_autobleu(*zip(*pairs, strict=True)) for bound, pairs in sorted(buckets.items())}

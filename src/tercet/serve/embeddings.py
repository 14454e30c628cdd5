"""The job of the embeddings endpoint."""

import base64
import bisect
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from tercet.serve.adapters import ServedModel
from tercet.serve.errors import ApiError
from tercet.serve.requests import EmbeddingRequest
from tercet.serve.worker import Job

_TEXTS_PER_STEP, _CHARACTERS_PER_STEP = 256, 4096


class EmbeddingJob(Job):
    def __init__(self, model: ServedModel, request: EmbeddingRequest) -> None:
        self.model, self.request = model.embedding_model, request
        self.texts, self.dimension = request.decode_input(), request.dimensions or self.model.default_dimension
        if self.dimension > self.model.max_dimension:
            raise ApiError(f"dimensions must be at most {self.model.max_dimension} for this model.", "dimensions")

    @property
    def batch_key(self) -> Hashable:
        """A list that takes several steps runs by itself, so that no short request waits for its batch."""
        is_short = _count_step_texts(self.texts) == len(self.texts)
        return (EmbeddingJob, self.request.model, self.dimension) if is_short else self

    def iter_steps(self, batch: Sequence[Self]) -> Iterator[None]:
        pending, results = [(job, text) for job in batch for text in job.texts], {job: list[Any]() for job in batch}
        while pending := [(job, text) for job, text in pending if not job.is_finished]:
            text_count = _count_step_texts([text for _, text in pending])
            jobs, texts = zip(*pending[:text_count], strict=True)
            for job, result in zip(jobs, self.model.embed_texts(list(texts), self.dimension), strict=True):
                results[job].append(result)
                if len(results[job]) == len(job.texts):
                    job.send_result(job.build_body(results.pop(job)))
            del pending[:text_count]
            yield

    def build_body(self, results: list[tuple[np.ndarray, int]]) -> dict[str, Any]:
        """Return the response for each text's embedding and token count."""
        is_base64, token_count = self.request.encoding_format == "base64", sum(count for _, count in results)
        vectors = (_resize_embedding(embedding, self.dimension).astype("<f4") for embedding, _ in results)
        data = [
            {
                "object": "embedding",
                "index": index,
                "embedding": base64.b64encode(vector.data).decode() if is_base64 else vector.tolist(),
            }
            for index, vector in enumerate(vectors)
        ]
        usage = {"prompt_tokens": token_count, "total_tokens": token_count}
        return {"object": "list", "data": data, "model": self.request.model, "usage": usage}


def _resize_embedding(embedding: np.ndarray, dimension: int) -> np.ndarray:
    """Pad `embedding` with zeros, or truncate it and restore its norm, as OpenAI does."""
    if dimension >= len(embedding):
        return np.pad(embedding, (0, dimension - len(embedding)))
    return embedding[:dimension] * (np.linalg.norm(embedding) / (np.linalg.norm(embedding[:dimension]) or 1))


def _count_step_texts(texts: list[str]) -> int:
    """Return how many of the first `texts` are embedded in one step: at least one."""
    character_counts = list(itertools.accumulate(map(len, texts[:_TEXTS_PER_STEP])))
    return max(1, bisect.bisect_right(character_counts, _CHARACTERS_PER_STEP))

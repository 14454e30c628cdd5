"""The `EmbeddingModel` of word vectors, and that of a concept space."""

import numpy as np

import tercet
from tercet.inference.encoder import SentenceTooLongError
from tercet.serve.errors import ApiError


class WordEmbedder:
    def __init__(self, vectors: "tercet.WordVectors") -> None:
        self.vectors, self.default_dimension, self.max_dimension = vectors, vectors.dim, vectors.dim

    def embed_texts(self, texts: list[str], dimension: int | None = None) -> list[tuple[np.ndarray, int]]:
        """Embed a single word as its own vector, and any other text as the mean of its words' unit vectors."""
        vectors, results = self.vectors, []
        for text in texts:
            token_count = len(vectors.tokenize(text))
            is_word = text in vectors and (token_count == 1 or text in vectors.words)  # `in` also matches by stem
            embedding = vectors[text] if is_word else vectors.sentence_vector(text)
            if not embedding.any():
                raise ApiError(f"No word of '{text[:100]}' is in the vocabulary.", "input")
            results.append((embedding, token_count))
        return results


class SpaceEmbedder:
    def __init__(self, space: "tercet.ConceptSpace") -> None:
        self.space, self.default_dimension, self.max_dimension = space, space.meaning_width, space.dimension

    def embed_texts(self, texts: list[str], dimension: int | None = None) -> list[tuple[np.ndarray, int]]:
        """Embed a text beyond the encoder's limit as the mean of its segments, weighted by their token counts.

        The lexical layer is omitted: it would reveal the exact words to whoever stores the embedding, and lower its
        correlation with similarity.
        """
        encoder = self.space.backbone
        if dimension == self.max_dimension > self.default_dimension:  # a token code cannot be averaged
            return list(zip(self.space.encode(texts), map(len, encoder.tokenize_sentences(texts)), strict=True))
        groups = list(map(self._split_text, texts))
        embeddings = iter(encoder.encode_sentences([segment for group in groups for segment, _ in group]))
        results = []
        for group in groups:
            rows, token_counts = np.array([next(embeddings) for _ in group]), [count for _, count in group]
            embedding = rows[0]
            if len(rows) > 1:
                embedding = self.space.embedder.restore_norm(np.average(rows, 0, token_counts))
            results.append((embedding, sum(token_counts)))
        return results

    def _split_text(self, text: str) -> list[tuple[str, int]]:
        """Return segments that the encoder accepts, each with its token count."""
        tokenize_sentences = self.space.encoder.tokenize_sentences
        try:
            return [(text, len(tokenize_sentences([text])[0]))]
        except SentenceTooLongError:
            segments = self.space.embedder.split_long_sentences([text])
            return list(zip(segments, map(len, tokenize_sentences(segments)), strict=True))

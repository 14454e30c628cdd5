"""What the server requires of an embedding model. `ReplyModel` and `CompletionModel` serve the other endpoints."""

from typing import Protocol

import numpy as np


class EmbeddingModel(Protocol):
    default_dimension: int
    max_dimension: int

    def embed_texts(self, texts: list[str], dimension: int | None = None) -> list[tuple[np.ndarray, int]]:
        """Return each text's embedding and token count. An embedding has `max_dimension` only if that is passed."""

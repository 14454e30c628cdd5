"""The keywords of word and document vectors."""

from tercet.keywords.common import DocumentKeywords


class DocumentVectorKeywords(DocumentKeywords, total=False):
    dim: int
    negative: int
    epochs: int
    min_count: int
    max_vocab: int | None
    sample: float | None
    noise_exponent: float
    learning_rate: float
    tokens: str
    workers: int
    seed: int


class WordKeywords(DocumentVectorKeywords, total=False):
    method: str
    window: int
    shuffle: bool
    subwords: bool
    min_n: int
    max_n: int
    phrases: bool
    phrase_threshold: float
    freeze: bool
    device: str

"""Extractive question answering: a RoBERTa that was trained on SQuAD 2.0, on the int8 kernels."""

import functools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tokenizers

from tercet.errors import ModelError
from tercet.inference.hub import find_model_directory
from tercet.inference.int8.architectures import parse_architecture
from tercet.inference.int8.bert import Int8Bert, convert_bert
from tercet.inference.int8.cache import load_converted
from tercet.inference.int8.convert import CALIBRATION_TEXTS
from tercet.inference.weights import WEIGHTS_FILE, Weights
from tercet.lm.names import ENGLISH_READER
from tercet.progress import logger
from tercet.retrieval.passages import Passage
from tercet.storage.tensors import write_tensors

_TOKENIZER_FILE = "tokenizer.json"
_MAX_SPAN_TOKENS = 7  # so that the recitation guard accepts a span
_POSITION_OFFSET = 2  # RoBERTa's first position follows its padding index


class Span(NamedTuple):
    start: int  # in the characters of a passage's text
    end: int
    margin: float  # its logit minus that of having no answer


class _BertView:
    """RoBERTa's tensors as the `TensorSource` of a BERT."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        position_count = weights.config["max_position_embeddings"] - _POSITION_OFFSET
        self.config = weights.config | {"model_type": "bert", "max_position_embeddings": position_count}

    def has_tensor(self, name: str) -> bool:
        return self._weights.has_tensor(f"roberta.{name}")

    def read_tensor(self, name: str) -> np.ndarray:
        tensor = self._weights.read_tensor(f"roberta.{name}")
        return tensor[_POSITION_OFFSET:] if "position_embeddings" in name else tensor


class Reader:
    def __init__(self, directory: Path) -> None:
        """`directory` holds transformers' `RobertaForQuestionAnswering`. It is converted on first use."""
        self._weights = Weights(directory)
        self._source = _BertView(self._weights)
        if not (architecture := parse_architecture(self._source.config, is_causal=False)):
            raise ModelError(f"The int8 kernels cannot run {directory}. Copy or download the complete model again.")
        self._architecture, self._tokenizer = (
            architecture,
            tokenizers.Tokenizer.from_file(f"{directory}/{_TOKENIZER_FILE}"),
        )
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(architecture.context_length)
        _ = self._weights.identity  # so that replacing the directory does not affect the conversion
        self._head_weight = self._weights.read_tensor("qa_outputs.weight")  # [2, hidden]; the bias cancels in a margin

    def save_to(self, directory: Path) -> None:
        """Save in float16, which is still far more precise than the int8 kernels."""
        directory.mkdir()
        shutil.copyfile(self._weights.directory / "config.json", directory / "config.json")
        self._tokenizer.save(str(directory / _TOKENIZER_FILE), pretty=False)
        arrays = {name: tensor.values for name, tensor in self._weights.tensors.items()}
        write_tensors(
            directory / WEIGHTS_FILE, {n: a.astype(np.float16) for n, a in arrays.items() if a.dtype.kind == "f"}
        )

    def find_spans(self, question: str, passages: Sequence[Passage]) -> list[Span]:
        """Return the likeliest answer in the text of each passage."""
        if not passages:
            return []
        # A line break is one character, as its replacement is, so the offsets hold for the original text.
        contexts = [f"{passage.question} {passage.text}".lstrip().replace("\n", " ") for passage in passages]
        encodings = self._tokenizer.encode_batch([(question, context) for context in contexts])
        logits = self._network.compute_hidden_states([encoding.ids for encoding in encodings]) @ self._head_weight.T
        row_logits = np.split(logits, np.cumsum([len(encoding) for encoding in encodings[:-1]]))
        return [
            _select_span(encoding, rows, len(context) - len(passage.text))
            for encoding, rows, context, passage in zip(encodings, row_logits, contexts, passages, strict=True)
        ]

    @functools.cached_property
    def _network(self) -> Int8Bert:
        question, *statements = CALIBRATION_TEXTS[:4]
        sequences = [self._tokenizer.encode(question, " ".join(statements)).ids, self._tokenizer.encode(question).ids]
        convert_weights = functools.partial(convert_bert, self._source, self._architecture, sequences)
        return load_converted(self._weights, sequences, Int8Bert, convert_weights)


def load_default_reader() -> Reader | None:
    """Return the reader for English, or None, with a warning, if it cannot be downloaded."""
    try:
        return Reader(find_model_directory(ENGLISH_READER, "--encoder"))
    except ModelError:
        logger.warning(f"{ENGLISH_READER} could not be downloaded, so the memory answers fewer questions.")
        return None


def _select_span(encoding: tokenizers.Encoding, logits: np.ndarray, text_start: int) -> Span:
    """`logits` is [tokens, 2], of the start and the end. A span consists of complete words after `text_start`."""
    offsets = np.array(encoding.offsets) - text_start
    words = np.array([-1 if word is None else word for word in encoding.word_ids])
    is_text = np.array([index == 1 for index in encoding.sequence_ids]) & (offsets[:, 0] >= 0)
    is_start, is_end = is_text & (words != np.roll(words, 1)), is_text & (words != np.roll(words, -1))
    is_valid = np.tril(np.triu(np.outer(is_start, is_end)), _MAX_SPAN_TOKENS - 1)
    margins = np.where(is_valid, logits[:, :1] + logits[:, 1] - logits[0].sum(), -np.inf)
    start, end = np.unravel_index(margins.argmax(), margins.shape)
    return Span(int(offsets[start, 0]), int(offsets[end, 1]), float(margins[start, end]))

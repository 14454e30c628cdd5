"""The surprisal of each character of a text under a language model."""

import shutil
from pathlib import Path
from typing import Self

import numpy as np

from tercet.engines import load_causal_model, wrap_model
from tercet.inference.examples import Example
from tercet.inference.model import TextModel
from tercet.storage import PathLike, is_model
from tercet.text.unicode import replace_surrogates

_WINDOW_TOKENS = 512  # a quarter of every window after the first is context


class SurprisalModel:
    def __init__(self, model: TextModel) -> None:
        self.model = wrap_model(model)

    @classmethod
    def load_pretrained(cls, name: PathLike, device: str = "auto") -> Self:
        """Load `name`. A copy stored in a space is loaded without checks, so that it splits text as in training."""
        is_stored_copy = Path(name).is_dir() and is_model(Path(name).resolve().parent)
        return cls(load_causal_model(name, device, flag="--surprisal-model", is_checked=not is_stored_copy))

    def save_pretrained(self, directory: Path) -> None:
        if self.model.torch_model is None:
            shutil.copytree(self.model.name, directory)
        else:
            self.model.torch_model.save_pretrained(directory)

    def compute_surprisal(self, text: str) -> np.ndarray:  # [characters]
        """Return the surprisal in nats. A token's surprisal is assigned to its last character."""
        text_tokens, offsets = self.model.tokenizer.encode_with_offsets(replace_surrogates([text])[0])
        tokens = [self.model.start_token, *text_tokens]
        window = min(_WINDOW_TOKENS, self.model.context_length)
        stride = window - window // 4
        examples = [
            Example.from_continuation(tokens[max(0, start - window // 4) : start], tokens[start : start + stride])
            for start in range(1, len(tokens), stride)
        ]
        surprisal = np.zeros(len(text))
        if examples:
            last_offsets = [end - 1 for _, end in offsets]
            log_probs = self.model.engine.compute_token_log_probs(examples)
            np.subtract.at(surprisal, last_offsets, np.concatenate(log_probs))
        return surprisal

"""A pretrained text classifier."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tercet.errors import SettingError
from tercet.inference.batching import batch_by_length
from tercet.lm.devices import get_max_batch_tokens
from tercet.lm.precision import use_mixed_precision
from tercet.lm.pretrained import load_pretrained
from tercet.storage import PathLike


class Classifier:
    def __init__(self, name: PathLike, device: torch.device) -> None:
        self.name, self.tokenizer = name, load_pretrained(AutoTokenizer, name, "--classifier")
        self.network = load_pretrained(AutoModelForSequenceClassification, name, "--classifier").to(device).eval()
        config = self.network.config
        self.labels: list[str] = [config.id2label[index].casefold() for index in range(config.num_labels)]
        self.max_tokens = min(self.tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))

    def get_label_index(self, label: str) -> int:
        if label.casefold() not in self.labels:
            raise SettingError(f"{self.name} has no label '{label}'. Its labels are: {', '.join(self.labels)}.")
        return self.labels.index(label.casefold())

    @torch.no_grad()
    def predict_probabilities(self, texts: Sequence[str], text_pairs: Sequence[str] | None = None) -> np.ndarray:
        """Return probabilities [texts, labels]. `text_pairs` are the second inputs of, say, an entailment model."""
        encodings = self.tokenizer(
            list(texts), text_pairs and list(text_pairs), truncation=True, max_length=self.max_tokens
        )
        probabilities, device = np.empty((len(texts), len(self.labels))), self.network.device
        for indices in batch_by_length(list(map(len, encodings["input_ids"])), get_max_batch_tokens(device)):
            batch = self.tokenizer.pad(
                {key: [values[index] for index in indices] for key, values in encodings.items()}, return_tensors="pt"
            )
            with use_mixed_precision(device):
                probabilities[indices] = self.network(**batch.to(device)).logits.float().softmax(-1).cpu().numpy()
        return probabilities

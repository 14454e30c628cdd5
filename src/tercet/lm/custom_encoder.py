"""A sentence encoder of the user's own: a torch module that maps a list of sentences to one vector for each."""

import hashlib
import inspect
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import safetensors.torch
import torch
from torch.nn import functional

from tercet.errors import ModelError
from tercet.extensions import ExtensionPoint
from tercet.inference.batching import batch_by_length
from tercet.inference.encoder import PROBE_SENTENCES, hash_encoder
from tercet.inference.examples import Tokens
from tercet.lm.encoder import Encoder, load_encoder
from tercet.storage import PathLike

ENCODERS = ExtensionPoint("encoder", "tercet.encoders", torch.nn.Module)

_CONFIG_FILE, _WEIGHTS_FILE = "custom_encoder.json", "weights.safetensors"
_BATCH_BYTES = 16_384
_MAX_PROBE_DISTANCE = 0.01  # between unit vectors; devices differ by far less


class _StoredConfig(msgspec.Struct):
    name: str
    code_hash: str
    probe_vectors: list[list[float]]  # of `PROBE_SENTENCES`


class CustomEncoder(Encoder):
    """Wraps an instance of `module_class`, whose constructor takes no argument. Its tokens are UTF-8 bytes."""

    fingerprint_name = "CustomEncoder"

    def __init__(self, module_class: type[torch.nn.Module], device: torch.device) -> None:
        self.name, self.device = module_class.__name__, device
        super().__init__(module_class().to(device), None, 0, 2**31)
        probe_vectors = self._encode_probes()
        self.dimension, source = probe_vectors.shape[1], ""
        with suppress(OSError, TypeError):  # a class from an interactive session has no source
            source = inspect.getsource(module_class)
        # Cached corpus vectors must not outlive an edit of the code, which the weights alone do not show.
        self._code_hash = hashlib.sha256(source.encode() + probe_vectors.tobytes()).hexdigest()

    @classmethod
    def load_pretrained(cls, directory: Path, device: torch.device) -> Self:
        """Load the stored weights into the class that the user passed again, and verify its vectors."""
        config = msgspec.json.decode((directory / _CONFIG_FILE).read_bytes(), type=_StoredConfig)
        encoder = cls(ENCODERS.require_extension(config.name, directory), device)
        remedy = f"Pass the {config.name} that it was trained with."
        try:
            safetensors.torch.load_model(encoder.network, directory / _WEIGHTS_FILE, device=str(device))
        except RuntimeError as error:
            raise ModelError(f"The weights in {directory} do not fit the class ({error}). {remedy}") from None
        actual, expected = encoder._encode_probes(), np.array(config.probe_vectors)
        if actual.shape != expected.shape or np.linalg.norm(actual - expected, axis=1).max() > _MAX_PROBE_DISTANCE:
            raise ModelError(f"The class computes other vectors than those stored in {directory}. {remedy}")
        encoder._code_hash = config.code_hash
        return encoder

    def embed_batch(self, sentences: Sequence[str]) -> torch.Tensor:
        vectors = torch.as_tensor(self.network(list(sentences)), dtype=torch.float32, device=self.device)
        if vectors.ndim != 2 or len(vectors) != len(sentences) or self.dimension not in (0, vectors.shape[1]):
            raise ModelError(
                f"{self.name} returned the shape {tuple(vectors.shape)} for {len(sentences)} sentences. "
                "Return one vector of a fixed dimension for each."
            )
        if not vectors.isfinite().all():
            raise ModelError(f"{self.name} returned NaN or infinity. Return finite values, also for an empty string.")
        return functional.normalize(vectors)

    def save_pretrained(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_model(self.network, str(directory / _WEIGHTS_FILE))
        config = _StoredConfig(self.name, self._code_hash, self._encode_probes().tolist())
        (directory / _CONFIG_FILE).write_bytes(msgspec.json.encode(config))

    def compute_fingerprint(self) -> str:
        tensors = sorted(self.network.state_dict().items())
        weights = (tensor.cpu().contiguous().flatten().view(torch.uint8).numpy() for _, tensor in tensors)
        return hash_encoder(self.fingerprint_name + self._code_hash, self.dimension, [], weights)

    @torch.no_grad()
    def _encode_probes(self) -> np.ndarray:
        return self.embed_batch(PROBE_SENTENCES).cpu().numpy()

    def _tokenize_unchecked(self, sentences: Sequence[str]) -> list[Tokens]:
        return [list(sentence.encode()) for sentence in sentences]

    def _encode_chunk(self, sentences: Sequence[str]) -> np.ndarray:
        vectors = np.empty((len(sentences), self.dimension), np.float32)
        for indices in batch_by_length([1 + len(sentence.encode()) for sentence in sentences], _BATCH_BYTES):
            vectors[indices] = self.embed_batch([sentences[index] for index in indices]).cpu().numpy()
        return vectors


def load_stored_encoder(name: PathLike, device: torch.device) -> Encoder:
    """Like `load_encoder`, but `name` may also be the directory of a `CustomEncoder`."""
    if os.path.isfile(Path(name, _CONFIG_FILE)):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        return CustomEncoder.load_pretrained(Path(name), device)
    return load_encoder(name, device)


def create_encoder(name: str, device: torch.device) -> Encoder:
    """Return a new instance of the custom encoder `name` if there is one, and otherwise load the pretrained one."""
    module_class = ENCODERS.find_extension(name)
    return load_stored_encoder(name, device) if module_class is None else CustomEncoder(module_class, device)

"""A space whose networks are all torch modules, and saving it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, cast

import safetensors.torch
import torch

from tercet.concepts.backends import torch_backend
from tercet.concepts.space.adapter import ConditioningAdapter
from tercet.concepts.space.decoder import ADAPTER_FILE, ConditionalDecoder
from tercet.concepts.space.lexical import LEXICAL_FILE, LexicalEncoder
from tercet.concepts.space.model import ConceptSpace
from tercet.concepts.space.serialization import assemble_components, load_lexical_layer
from tercet.inference.encoder import SentenceEncoder
from tercet.lm.custom_encoder import load_stored_encoder
from tercet.lm.devices import select_device
from tercet.lm.encoder import Encoder
from tercet.lm.model import LanguageModel
from tercet.storage import Manifest, PathLike, read_manifest, write_directory_atomically
from tercet.storage.links import link_identical_files
from tercet.training.int8_cache import Int8CacheWarmup
from tercet.training.run import TrainingRun


class TrainableDecoder(ConditionalDecoder, torch.nn.Module):
    model: LanguageModel

    def __init__(self, model: LanguageModel, concept_dimension: int) -> None:
        torch.nn.Module.__init__(self)
        self.network = model.network
        vocabulary_size, hidden_size = model.output_weight.shape
        adapter = ConditioningAdapter(torch_backend, concept_dimension, hidden_size, len(model.blocks), vocabulary_size)
        super().__init__(model, adapter.to(model.device))

    def save_files(self, directory: Path) -> None:
        self.model.save_pretrained(directory / "decoder")
        safetensors.torch.save_file(self.adapter.state_dict(), directory / ADAPTER_FILE)


class TrainableSpace(ConceptSpace):
    @classmethod
    def load(cls, directory: PathLike, device: str = "auto", precision: str | None = None) -> Self:
        """Load a saved space in float32. The decoder's adapter and the lexical layer are frozen."""
        manifest, path, torch_device = read_manifest(directory, "space"), Path(directory), select_device(device)
        if manifest.settings.get("sonar"):
            return super().load(directory, device)
        encoder: SentenceEncoder = load_stored_encoder(path / "encoder", torch_device)
        model = LanguageModel.load_pretrained(path / "decoder", torch_device)
        decoder = TrainableDecoder(model, encoder.dimension).eval()
        decoder.adapter.load_weights(path / ADAPTER_FILE, torch_device)
        decoder.primer = manifest.data.get("primer", ())
        if LEXICAL_FILE in manifest.files:
            decoder.lexical = load_lexical_layer(path, torch_backend, str(torch_device), model.encode_texts)
            encoder = LexicalEncoder(encoder, decoder.lexical)
        components = assemble_components(path, manifest, torch_backend, str(torch_device), encoder, lambda: decoder)
        return cls(**vars(components))

    @property
    def backbone(self) -> Encoder:
        return cast(Encoder, super().backbone)

    def embed_batch(self, sentences: Sequence[str]) -> torch.Tensor:  # [sentences, semantic dimension]
        """Encode `sentences` as one batch, so that gradients reach the backbone."""
        embeddings = self.backbone.embed_batch(sentences)
        return self.lexical.refine_batch(sentences, embeddings) if self.lexical else embeddings

    def get_conditional_decoder(self) -> TrainableDecoder:
        return cast(TrainableDecoder, super().get_conditional_decoder())

    def write_files(self, directory: Path) -> None:
        """Write every file except the manifest into the staging `directory`."""
        self.encoder.save_pretrained(directory / "encoder")
        self.decoder.save_files(directory)  # type: ignore[attr-defined]
        self.splitter.save_models(directory)
        tensors = {"scaler": self.scaler.state_dict(), "noise": self.noise_estimator.state_dict()}
        if self.embedder.token_code is not None:
            tensors["wording"] = {"table": self.embedder.token_code.table}
        if self.lexical:
            tensors[Path(LEXICAL_FILE).stem] = self.lexical.network.state_dict()
        if self.quantizer is not None:
            tensors["codebooks"] = {"codebooks": self.quantizer.codebooks}
        for name, state_dict in tensors.items():
            safetensors.torch.save_file(state_dict, directory / f"{name}.safetensors")
        if self.identity:  # of a loaded space
            link_identical_files(self.directory, directory)

    def save_tuned(self, directory: Path, results: dict[str, Any]) -> None:
        """Save a space that was loaded and then fine-tuned. The new `results` give it a new identity."""
        original = read_manifest(self.directory)
        manifest = Manifest("space", settings=original.settings, data=original.data, results=results)
        with write_directory_atomically(directory, manifest) as staging_directory:
            self.write_files(staging_directory)


def start_cache_warmup(run: TrainingRun, space: TrainableSpace) -> Callable[[Path], None]:
    """Compile the kernels and reserve time. Return the function that converts a saved copy of `space` to int8."""
    if space.encoder.fingerprint_name != "SonarEncoder":
        warmup = Int8CacheWarmup(run, space.get_conditional_decoder().network)
        warmup.reserve_conversion_time()
        return lambda directory: warmup.convert_networks(directory / "encoder", directory / "decoder")
    return lambda directory: None

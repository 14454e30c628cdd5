"""Pretrained sentence encoders."""

import abc
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from tercet.errors import ModelError
from tercet.inference.batching import batch_by_length
from tercet.inference.encoder import PROBE_SENTENCES, SentenceEncoder, hash_encoder, is_plain_mean_pooling
from tercet.inference.examples import Tokens
from tercet.inference.int8.architectures import parse_architecture
from tercet.inference.int8.bert import build_calibration_sequences, convert_bert
from tercet.lm.devices import get_max_batch_tokens
from tercet.lm.pretrained import load_pretrained, read_pretrained_json
from tercet.lm.tokenizer import TransformersTokenizer
from tercet.lm.weights import TorchWeights
from tercet.storage import PathLike
from tercet.storage.hub import report_load_errors
from tercet.storage.mapping import get_transformers_options

# The attributes of sentence-transformers' modules that change the vectors, but neither the weights nor the tokens.
_MODULE_SETTINGS = (
    "pooling_mode",
    "include_prompt",
    "activation_function",
    "use_residual",
    "layer_start",
    "stride_sizes",
    "default_route",
)


class Encoder(SentenceEncoder):
    """An encoder in torch, which can be trained."""

    def __init__(self, network: Any, tokenizer: Any, dimension: int, max_tokens: int) -> None:
        self.network, self.tokenizer, self.dimension, self.max_tokens = network.eval(), tokenizer, dimension, max_tokens

    @abc.abstractmethod
    def embed_batch(self, sentences: Sequence[str]) -> torch.Tensor:  # [sentences, dimension]
        """Encode `sentences` as one batch in torch, so that gradients reach the network."""

    @torch.no_grad()
    def encode_sentences(self, sentences: Sequence[str]) -> np.ndarray:
        return super().encode_sentences(sentences)

    def compute_fingerprint(self) -> str:
        weights = (
            weight.cpu().contiguous().numpy()
            for name, weight in sorted(self.network.state_dict().items())
            if "pooler" not in name  # unused, and randomly initialized if the checkpoint lacks it
        )
        return hash_encoder(self.fingerprint_name, self.dimension, self.tokenize_sentences(PROBE_SENTENCES), weights)

    def _tokenize_unchecked(self, sentences: Sequence[str]) -> list[Tokens]:
        return self.tokenizer(
            list(sentences),
            split_special_tokens=True,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
        )["input_ids"]

    def _encode_chunk(self, sentences: Sequence[str]) -> np.ndarray:
        return self._encode_batches(sentences, self.tokenize_sentences(sentences), self.embed_batch)

    def _encode_batches[Input](
        self, inputs: Sequence[Input], sequences: list[Tokens], embed_inputs: Callable[[list[Input]], torch.Tensor]
    ) -> np.ndarray:
        """Call `embed_inputs` on `inputs`, batched by the lengths of their token `sequences`."""
        vectors = np.empty((len(inputs), self.dimension), np.float32)
        for indices in batch_by_length(list(map(len, sequences)), get_max_batch_tokens(self.network.device)):
            vectors[indices] = embed_inputs([inputs[index] for index in indices]).float().cpu().numpy()
        return vectors


class MeanEncoder(Encoder):
    """Mean pooling of a transformer's last hidden states."""

    fingerprint_name = "MeanEncoder"

    def __init__(self, network: Any, tokenizer: Any) -> None:
        max_tokens = min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 512))
        super().__init__(network, tokenizer, network.config.hidden_size, max_tokens)

    def embed_batch(self, sentences: Sequence[str]) -> torch.Tensor:
        self.__dict__.pop("_int8_encoder", None)  # training may be about to change the weights
        return self._embed_tokens(self.tokenize_sentences(sentences))

    def save_pretrained(self, directory: Path) -> None:
        self.network.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)

    def _embed_tokens(self, sequences: list[Tokens]) -> torch.Tensor:
        length, device = max(map(len, sequences)), self.network.device
        padding = [self.tokenizer.pad_token_id or 0]
        input_ids = torch.tensor([tokens + padding * (length - len(tokens)) for tokens in sequences], device=device)
        lengths = torch.tensor(list(map(len, sequences)), device=device)[:, None]
        mask = torch.arange(length, device=device) < lengths
        hidden_states = self.network(input_ids=input_ids, attention_mask=mask).last_hidden_state
        sums = (hidden_states.float() * mask[..., None]).sum(1)
        return functional.normalize(sums) if self.is_normalized else sums / lengths

    def _encode_chunk(self, sentences: Sequence[str]) -> np.ndarray:
        sequences = [tokens or [self.tokenizer.pad_token_id or 0] for tokens in self.tokenize_sentences(sentences)]
        if self._int8_encoder:
            return self._int8_encoder(sequences)
        return self._encode_batches(sequences, sequences, self._embed_tokens)

    @functools.cached_property
    def _int8_encoder(self) -> Callable[[list[Tokens]], np.ndarray] | None:
        weights = TorchWeights(self.network)
        if self.network.device.type != "cpu" or not (
            architecture := parse_architecture(weights.config, is_causal=False)
        ):
            return None
        sequences = build_calibration_sequences(TransformersTokenizer(self.tokenizer), architecture)
        network = convert_bert(weights, architecture, sequences)
        return network.encode_tokens if network.is_accurate else None


class ModularEncoder(Encoder):
    """Any other sentence-transformers model, run by that library."""

    fingerprint_name = "ModularEncoder"

    def __init__(self, name: PathLike, device: torch.device) -> None:
        from sentence_transformers import SentenceTransformer

        with report_load_errors(name, "--encoder"):
            model = SentenceTransformer(
                str(name), device=str(device), trust_remote_code=False, model_kwargs=get_transformers_options()
            ).float()
        self.prompt = model.prompts.get(model.default_prompt_name or "") or ""
        super().__init__(model, model.tokenizer, model.get_embedding_dimension() or 0, model.max_seq_length or 2**31)

    def embed_batch(self, sentences: Sequence[str]) -> torch.Tensor:
        from sentence_transformers.util import batch_to_device

        features = batch_to_device(self.network.preprocess(list(sentences), prompt=self.prompt), self.network.device)
        return functional.normalize(self.network(features)["sentence_embedding"].float())

    def save_pretrained(self, directory: Path) -> None:
        self.network.save(str(directory), create_model_card=False)

    def tokenize_sentences(self, sentences: Sequence[str]) -> list[Tokens]:
        if not callable(self.tokenizer):  # static embeddings have a `tokenizers.Tokenizer`, and no length limit
            return [encoding.ids for encoding in self.tokenizer.encode_batch(list(sentences))]
        return super().tokenize_sentences([self.prompt + sentence for sentence in sentences])

    def compute_fingerprint(self) -> str:
        """Also hash the prompt and `_MODULE_SETTINGS`. A module's path tells whether a `Normalize` precedes it."""
        settings = [
            (path, name, getattr(module, name))
            for path, module in self.network.named_modules()
            if type(module).__module__.startswith("sentence_transformers.")
            for name in _MODULE_SETTINGS
            if getattr(module, name, None)  # a disabled option equals one that an older library version lacks
        ]
        # An activation function is identified by its class name, as it is in the model's own config.json.
        content = msgspec.json.encode(
            [super().compute_fingerprint(), self.prompt, settings], enc_hook=lambda function: type(function).__name__
        )
        return hashlib.sha256(content).hexdigest()


def load_encoder(name: PathLike, device: torch.device) -> Encoder:
    """Load a sentence-transformers model, or a plain transformer with mean pooling."""
    modules = read_pretrained_json(name, "modules.json", "--encoder") or []
    if custom := [module["type"] for module in modules if not module["type"].startswith("sentence_transformers.")]:
        raise ModelError(f"{name} requires custom code ({custom[0]}), which is never run. Choose another --encoder.")
    if modules and not is_plain_mean_pooling(modules, lambda file: read_pretrained_json(name, file, "--encoder")):
        return ModularEncoder(name, device)  # which takes seconds to import
    network = load_pretrained(AutoModel, name, "--encoder", dtype=torch.float32)
    return MeanEncoder(network.to(device), load_pretrained(AutoTokenizer, name, "--encoder"))

"""The model that training starts from: a pretrained one that suits the text, or a new one with its own tokenizer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import tokenizers
import torch
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from tercet.lm.checks import load_checked_model
from tercet.lm.encoder import Encoder
from tercet.lm.model import LanguageModel
from tercet.progress import logger
from tercet.text.unicode import is_latin
from tercet.training.settings import TrainSettings
from tercet.training.stage import Shard, Stage, Validation

_EOS = "<|endoftext|>"
_CHARACTERS_PER_TOKEN_TYPE = 80  # of text, for each entry of a new vocabulary: rarer tokens could not be learned
_MAX_SPLIT_COUNT = 8
_EMBEDDING_NORM = 1.3  # with GPT-2's smaller initialization, layer outputs dominate the embeddings for many epochs


@dataclass(frozen=True)
class ModelSize:
    layer_count: int
    hidden_size: int
    head_count: int
    max_vocabulary_size: int


SCRATCH_SIZES = {
    "scratch-tiny": ModelSize(2, 64, 2, 2_000),
    "scratch-small": ModelSize(4, 256, 4, 8_000),
    "scratch-medium": ModelSize(6, 512, 8, 16_000),
    "scratch-117m": ModelSize(12, 768, 12, 50_257),
    "scratch-345m": ModelSize(24, 1024, 16, 50_257),
    "scratch-762m": ModelSize(36, 1280, 20, 50_257),
}


@dataclass(frozen=True)
class BaseModel:
    """An initial model, with its default hyperparameters."""

    name: str
    model: LanguageModel
    epochs: int
    learning_rate: float
    weight_decay: float = 0.01

    @property
    def is_pretrained(self) -> bool:
        return self.name not in SCRATCH_SIZES

    def build_stage(
        self,
        name: str,
        model: torch.nn.Module,
        settings: TrainSettings,
        load_shard: Callable[[int], Shard[Any]],
        validation: Validation | None,
        running_means: Sequence[torch.Tensor] = (),
    ) -> Stage:
        """Return a stage that trains `model`, which is or contains this base model's network."""
        return Stage(
            name,
            model,
            load_shard,
            validation,
            epochs=settings.epochs or self.epochs,
            learning_rate=settings.learning_rate or self.learning_rate,
            weight_decay=self.weight_decay,
            # On a pretrained model, Muon's slower steps would outweigh its faster convergence.
            muon_parameters=[] if self.is_pretrained else [p for p in self.model.blocks.parameters() if p.ndim == 2],
            running_means=running_means,
            max_split_count=_MAX_SPLIT_COUNT,
            untrained_loss=None if self.is_pretrained else math.log(len(self.model.output_weight)),
        )


def choose_base(requested: str | None, english_base: str, texts: Sequence[str]) -> str:
    """Return `requested`, or else `english_base`, unless its tokenizer would split the script into single bytes."""
    if requested is not None:
        return requested
    if is_latin(texts):
        logger.info(f"Starting from {english_base}.")
        return english_base
    name = "scratch-small" if sum(map(len, texts)) < 20_000_000 else "scratch-medium"
    logger.info(f"The text is not in Latin script, so a new model ({name}) and tokenizer are trained on it.")
    return name


def load_base(name: str, texts: Sequence[str], device: torch.device, flag: str = "--base") -> BaseModel:
    """Load a pretrained model, or create a new one with a tokenizer for `texts`. Error messages cite `flag`."""
    if name not in SCRATCH_SIZES:
        return prepare_pretrained_base(name, load_checked_model(name, device, flag, texts))
    model = _create_model(SCRATCH_SIZES[name], texts)
    model.network.to(device)
    return prepare_base(name, model)


def prepare_base(name: str, model: LanguageModel) -> BaseModel:
    """Configure `model`, which started as the base `name`, with the hyperparameters of that base."""
    if name not in SCRATCH_SIZES:
        return prepare_pretrained_base(name, model)
    _select_attention_kernel(model)
    learning_rate = min(2e-3, 0.3 / SCRATCH_SIZES[name].hidden_size)
    return BaseModel(name, model, epochs=7, learning_rate=learning_rate, weight_decay=0.1)


def prepare_pretrained_base(name: str, model: LanguageModel) -> BaseModel:
    """Configure `model` in place for fine-tuning."""
    _select_attention_kernel(model)
    # One or two epochs need no dropout, and would not improve the embeddings.
    for module in model.network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    model.network.get_input_embeddings().requires_grad_(False)
    model.network.get_output_embeddings().requires_grad_(False)
    layer_count = getattr(model.network.config, "num_hidden_layers", 12)
    return BaseModel(name, model, epochs=2, learning_rate=3e-4 * min(1, 6 / layer_count) ** 0.5)


@torch.no_grad()
def initialize_embeddings(model: LanguageModel, encoder: Encoder) -> None:
    """Initialize a new model's token embeddings from `encoder`, so that similar words start close together."""
    weight = model.output_weight
    token_texts = [model.decode_tokens([token]).strip() for token in range(len(weight))]
    vectors = torch.tensor(encoder.encode_sentences(token_texts))
    left_vectors, singular_values, _ = torch.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    embeddings = (left_vectors * singular_values.sqrt())[:, : weight.shape[1]]  # half whitened
    weight.mul_(0.25)  # the remaining noise separates tokens that the encoder maps to the same vector
    weight[:, : embeddings.shape[1]] += (_EMBEDDING_NORM / embeddings.norm(dim=1).mean() * embeddings).to(weight.device)


def train_tokenizer(texts: Sequence[str], vocabulary_size: int) -> PreTrainedTokenizerFast:
    """Train BPE on characters, so that no token splits one. Characters that `texts` lack fall back to bytes."""
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.normalizer = tokenizers.normalizers.NFC()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r" ?[\p{L}\p{M}]+| ?\p{N}| ?[^\s\p{L}\p{M}\p{N}]+|\s"), "isolated"
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocabulary_size, min_frequency=3, initial_alphabet=["\n", " "], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    bpe = msgspec.json.decode(tokenizer.to_str())["model"]
    tokens = dict.fromkeys([_EOS, *byte_tokens, *sorted(bpe["vocab"], key=bpe["vocab"].get)])
    tokenizer.model = tokenizers.models.BPE(
        {token: index for index, token in enumerate(tokens)}, list(map(tuple, bpe["merges"])), byte_fallback=True
    )
    tokenizer.decoder = tokenizers.decoders.Sequence([tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_EOS)


def _select_attention_kernel(model: LanguageModel) -> None:
    if model.device.type == "cpu":
        model.network.set_attn_implementation("eager")  # at these lengths the fused kernel's backward pass is slower


def _create_model(size: ModelSize, texts: Sequence[str]) -> LanguageModel:
    learnable_token_count = max(2000, sum(map(len, texts)) // _CHARACTERS_PER_TOKEN_TYPE)
    tokenizer = train_tokenizer(texts, min(size.max_vocabulary_size, learnable_token_count))
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_layer=size.layer_count,
        n_embd=size.hidden_size,
        n_head=size.head_count,
        activation_function="gelu_pytorch_tanh",
        attn_pdrop=0.0,
        embd_pdrop=0.0,
        resid_pdrop=0.0,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LanguageModel(GPT2LMHeadModel(config), tokenizer)
    torch.nn.init.normal_(model.output_weight, std=_EMBEDDING_NORM / size.hidden_size**0.5)
    return model

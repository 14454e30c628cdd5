"""Meta's SONAR as a space, through its ports to transformers. Its weights are CC-BY-NC-4.0: not for commercial use."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer, DynamicCache, EncoderDecoderCache, M2M100ForConditionalGeneration
from transformers.models.m2m_100.modeling_m2m_100 import M2M100Encoder

from tercet.concepts.space.decoder import Contexts, DecodingOptions
from tercet.concepts.space.scaler import Scaler
from tercet.engines import wrap_tokenizer
from tercet.errors import ModelError, SettingError
from tercet.inference.decoding import DecodingConstraints, Hypothesis, iter_beam_steps
from tercet.inference.steps import Steps, iter_to_last
from tercet.lm.encoder import MeanEncoder
from tercet.lm.pretrained import load_pretrained
from tercet.lm.sequences import TorchSequenceBatch, get_cache_keyword
from tercet.storage import PathLike

_LANGUAGE_CODE = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")
_BEAM_COUNT = 5
_MAX_TOKENS = 256
_BATCH_SIZE = 8


class SonarEncoder(MeanEncoder):
    fingerprint_name = "SonarEncoder"
    is_normalized = False  # the decoder also depends on a vector's norm

    def __init__(self, name: PathLike, language: str, device: torch.device | str) -> None:
        is_encoder_only = "M2M100Encoder" in (_load_checked_config(name, "--encoder").architectures or ())
        network = _load_network(M2M100Encoder if is_encoder_only else M2M100ForConditionalGeneration, name, "encoder")
        tokenizer = _load_tokenizer(name, language, "--encoder")
        tokenizer.src_lang = language
        super().__init__((network if is_encoder_only else network.get_encoder()).to(device), tokenizer)


class SonarDecoder:
    """A `Decoder` that ignores contexts and `amplitudes`, the signal coefficients of noised concepts."""

    def __init__(self, name: PathLike, language: str, scaler: Scaler) -> None:
        _load_checked_config(name, "--decoder")
        self.network = _load_network(M2M100ForConditionalGeneration, name, "decoder").to(scaler.median.device)
        del self.network.get_encoder().layers[:]  # otherwise they would be held in memory, and saved, twice
        self.network.config.encoder_layers = 0
        self._tokenizer, self.scaler = _load_tokenizer(name, language, "--decoder"), scaler
        self.tokenizer = wrap_tokenizer(self._tokenizer)
        self.prompt = [self.network.config.decoder_start_token_id, self._tokenizer.convert_tokens_to_ids(language)]

    def save_files(self, directory: Path) -> None:
        self.network.save_pretrained(directory / "decoder")
        self._tokenizer.save_pretrained(directory / "decoder")

    @torch.no_grad()
    def iter_decoding_steps(
        self,
        concepts: torch.Tensor,
        amplitudes: torch.Tensor | None,
        contexts: Contexts,
        options: DecodingOptions,
        seeds: Sequence[int],
    ) -> Steps[list[list[str]]]:
        constraints = DecodingConstraints(self._tokenizer.eos_token_id, 1, _MAX_TOKENS)
        hypotheses: list[list[Hypothesis]] = []
        for start in range(0, len(concepts), _BATCH_SIZE):
            rows = slice(start, start + _BATCH_SIZE)
            batch = _SonarBatch(self.network, self.scaler.denormalize_vectors(concepts[rows]), self.prompt)
            if options.temperature:
                hypotheses += yield from options.iter_search_steps(batch, constraints, seeds[rows])
            else:
                groups = yield from iter_to_last(iter_beam_steps(batch, constraints, _BEAM_COUNT))
                hypotheses += [beams[:1] * options.candidate_count for beams in groups]
        return [
            [self._tokenizer.decode(hypothesis.tokens, skip_special_tokens=True) for hypothesis in row]
            for row in hypotheses
        ]


class _SonarBatch(TorchSequenceBatch):
    """A `SequenceBatch` in which each vector replaces the encoder's states, as a sequence of length 1."""

    def __init__(self, network: Any, vectors: torch.Tensor, prompt: list[int]) -> None:
        self.network, self.encoder_states = network, vectors[:, None]
        self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._update_logits([prompt] * len(vectors))

    def append_tokens(self, parent_indices: list[int], tokens: list[int]) -> None:
        self.encoder_states = self.encoder_states[parent_indices]
        self.cache.reorder_cache(torch.tensor(parent_indices, device=self.encoder_states.device))
        self._update_logits([[token] for token in tokens])

    def _update_logits(self, input_ids: list[list[int]]) -> None:
        self.device_logits = self.network(
            encoder_outputs=(self.encoder_states,),
            decoder_input_ids=torch.tensor(input_ids, device=self.encoder_states.device),
            use_cache=True,
            **{get_cache_keyword(self.network): self.cache},
        ).logits[:, -1]


def _load_checked_config(name: PathLike, flag: str) -> Any:
    config = load_pretrained(AutoConfig, name, flag)
    if config.model_type != "m2m_100":
        raise ModelError(f"{name} is a {config.model_type} model, not SONAR. Change {flag}, or omit --sonar.")
    return config


def _load_network(network_class: Any, name: PathLike, component: str) -> Any:
    """Load `name`, which must contain the weights of `component`: "encoder" or "decoder"."""
    network, loading_info = load_pretrained(
        network_class, name, f"--{component}", dtype=torch.float32, output_loading_info=True
    )
    if any(key.startswith(("layers.", f"model.{component}.layers.")) for key in loading_info["missing_keys"]):
        raise ModelError(f"{name} does not contain SONAR's {component}. Pass a model that does as --{component}.")
    return network.eval()


def _load_tokenizer(name: PathLike, language: str, flag: str) -> Any:
    tokenizer = load_pretrained(AutoTokenizer, name, flag)
    language_codes = sorted(filter(_LANGUAGE_CODE.fullmatch, tokenizer.get_added_vocab()))
    if language not in language_codes:
        similar_codes = [code for code in language_codes if code.startswith(language[:2].lower())]
        raise SettingError(
            f"--sonar {language} is not one of SONAR's language codes. "
            f"Try {', '.join(similar_codes or ['eng_Latn', 'kor_Hang'])}.",
            "sonar",
        )
    return tokenizer

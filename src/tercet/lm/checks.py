"""Validation of a third-party model: its logits against a plain forward pass, and its tokenizer against the text."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedTokenizerFast

from tercet.errors import ModelError
from tercet.inference.examples import Tokens
from tercet.inference.tokenizer import LANGUAGE_SAMPLES, check_tokenizer, measure_preserved_fraction
from tercet.lm.model import LanguageModel
from tercet.lm.packing import pack_branches
from tercet.lm.pretrained import load_pretrained, read_pretrained_json
from tercet.lm.sequences import CachedSequenceBatch
from tercet.lm.tokenizer import TransformersTokenizer
from tercet.storage import PathLike

_TOLERANCE = 0.003  # nats; float32 rounding is under a tenth of it


def load_checked_model(name: PathLike, device: torch.device, flag: str, texts: Sequence[str] = ()) -> LanguageModel:
    """Load a model, and reject it if its tokenizer loses `texts` or its logits cannot be reproduced."""
    model = _repair_tokenizer(LanguageModel.load_pretrained(name, device, flag), name, flag)
    tokenizer = TransformersTokenizer(model.tokenizer)
    check_tokenizer(tokenizer, model.name, texts)
    tokens = _build_probe_tokens(model)[0]
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        logits = model.compute_logits(model.compute_hidden_states(torch.tensor([tokens], device=device)))[0]
        if not _is_close(logits, _compute_plain_logits(model, tokens)):
            raise ModelError(
                f"{name} transforms its logits in a way that Tercet does not reproduce, so its scores would be wrong. "
                "Choose another model."
            )
    for bos_token in tokenizer.get_bos_tokens():
        model.network.config.start_token_id = bos_token
    return model


@torch.no_grad()
def is_cache_exact(model: LanguageModel) -> bool:
    """Return whether `CachedSequenceBatch` matches a plain forward pass with padding, reordering and prefix reuse."""
    long, short = _build_probe_tokens(model)
    with torch.autocast(model.device.type, enabled=False):
        try:
            batch = CachedSequenceBatch(model, [long[:-1], short[:-1]])
            batch.append_tokens([1, 0], [short[-1], long[-1]])
            continued = CachedSequenceBatch(model, [long], CachedSequenceBatch(model, [long[:2]]).kv_cache)
        except Exception:  # an architecture with its own cache protocol can fail with any exception class
            return False
        expected = torch.stack([_compute_plain_logits(model, tokens)[-1] for tokens in (short, long)])
        return _is_close(batch.device_logits, expected) and _is_close(continued.device_logits[0], expected[1])


@torch.no_grad()
def is_branch_mask_exact(model: LanguageModel) -> bool:
    """Return whether the mask of `pack_branches` isolates continuations. Convolutions and recurrences ignore it."""
    long, short = _build_probe_tokens(model)
    batch = pack_branches([long[:2]], [[short, long[2:]]], model.device)
    with torch.autocast(model.device.type, enabled=False):
        try:
            hidden_states = model.compute_hidden_states(
                batch.inputs, attention_mask=batch.attention_mask, position_ids=batch.positions
            )[0]
        except Exception:  # an architecture that takes no 4-D mask can fail with any exception class
            return False
        logits = model.compute_logits(hidden_states[batch.source_indices[len(short) :]])
        return _is_close(logits, _compute_plain_logits(model, long)[1:-1])


def _repair_tokenizer(model: LanguageModel, name: PathLike, flag: str) -> LanguageModel:
    """Use tokenizer.json as stored if that loses less text. `AutoTokenizer` rebuilds it, and drops KoGPT2's Hangul."""
    fraction = measure_preserved_fraction(TransformersTokenizer(model.tokenizer), LANGUAGE_SAMPLES)
    if fraction == 1 or not (stored := read_pretrained_json(name, "tokenizer.json", flag)):
        return model
    tokenizer = load_pretrained(PreTrainedTokenizerFast, name, flag)
    if tokenizer.eos_token is None and isinstance(model.network.config.eos_token_id, int):
        added_tokens = {token["id"]: token["content"] for token in stored["added_tokens"]}
        tokenizer.eos_token = added_tokens.get(model.network.config.eos_token_id)
    is_better = measure_preserved_fraction(TransformersTokenizer(tokenizer), LANGUAGE_SAMPLES) > fraction
    return LanguageModel(model.network, tokenizer) if is_better else model


def _build_probe_tokens(model: LanguageModel) -> tuple[Tokens, Tokens]:
    """Return a long and a short sequence."""
    tokens = [(37 * index) % len(model.output_weight) for index in range(1, 11)]
    return tokens[:7], tokens[7:]


def _compute_plain_logits(model: LanguageModel, tokens: Tokens) -> torch.Tensor:  # [length, vocabulary]
    return model.network(input_ids=torch.tensor([tokens], device=model.device), use_cache=False).logits[0]


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return torch.allclose(actual.log_softmax(-1), expected.log_softmax(-1), atol=_TOLERANCE, rtol=0)

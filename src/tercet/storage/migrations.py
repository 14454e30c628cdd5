"""Everything that depends on an older format. Migrations apply in memory, and never modify a stored file."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tercet.storage.manifest import Manifest

FORMAT_7_DECODER = "distilbert/distilgpt2"  # the default base of a run whose checkpoint does not name it

# Components of tensor keys in formats 1 to 4. A current module attribute must not reuse one of these names.
_TENSOR_KEY_RENAMES = {
    "context_in": "context_encoder.input_projection",  # format 1
    "contextualizer": "context_encoder.layers",  # format 1
    "among": "self_attention",
    "cross": "cross_attention",
    "ends": "end_log_prior",
    "from_end": "remaining_count_embedding",
    "into": "input_projection",
    "into_layers": "offset_projection",
    "lever": "unit_direction",
    "lexicon": "vocabulary_projection",
    "places": "position_embeddings",
    "probe": "query_head",
    "reader": "context_encoder",
    "speaker": "decoder",
    "spread": "noise_estimator",
}
_PEFT_KEY_SUFFIX = ".default.weight"  # of the LoRA factors in a checkpoint of format 3 or earlier
_SETTING_DEFAULTS: dict[str, dict[str, Any]] = {
    "concepts": {"schedule": "cosine", "size": "small", "layers": 3, "weighting": "none", "codebooks": 16},  # format 1
    "chat": {"backward_weight": 1.0},  # formats 1 to 3
}
# Fields of `TrainerState` in formats 1 to 4.
_TRAINER_STATE_RENAMES = {
    "batch": "batch_index",
    "done": "progress_fraction",
    "epoch": "epoch_index",
    "extent": "sentence_limit",
    "round": "round_index",
    "rounds": "round_count",
    "sampled": "is_sample_limited",
    "stale": "validations_without_improvement",
    "validated": "validated_fraction",
}
# A checkpoint that predates shards has no rounds, and its tokenizer was trained on the entire corpus.
_TRAINER_STATE_DEFAULTS = {"round_count": 0, "is_sample_limited": False}
# How settings enter the resume fingerprint, so that it equals that of a stored run.
_HASHED_NAMES = {"guidance_penalty": "restraint"}
_HASHED_DEFAULTS = {"lora": 0, "wording": True}  # replaces None
_UNHASHED_VALUES = {  # of later settings
    "nats": (None, 0),
    "surprisal_model": (None, ""),
    "batches_per_step": (1,),
    "recitation_guard": (True,),
    "masking": (True,),
    "mask": (None,),
    "disable_rules": (None,),
    "column": (None,),
    "memory": (False,),
    "lexical": (False, True),  # it is in the fingerprint's suffix
    "decoder_loss": (0,),
    "from_model": (None,),
    "max_steps": (None,),
    "prompt_field": (None,),
    "response_field": (None,),
}


def migrate_tensor_keys[Tensor](tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors of one of Tercet's own modules, or of a checkpoint, under their current keys."""
    return {
        ".".join(_TENSOR_KEY_RENAMES.get(part, part) for part in key.removesuffix(_PEFT_KEY_SUFFIX).split(".")): tensor
        for key, tensor in tensors.items()
    }


def migrate_settings(manifest: Manifest) -> dict[str, Any]:
    """Return `manifest.settings`, with the implicit values of the settings that its format lacks."""
    return _SETTING_DEFAULTS.get(manifest.kind, {}) | manifest.settings


def migrate_trainer_state(metadata: Mapping[str, str]) -> dict[str, Any]:
    """Return the current fields of `TrainerState` from a checkpoint's safetensors `metadata`."""
    fields = json.loads(metadata.get("trainer_state") or metadata["position"])  # "position" in formats 1 to 4
    return _TRAINER_STATE_DEFAULTS | {_TRAINER_STATE_RENAMES.get(name, name): value for name, value in fields.items()}


def migrate_hashed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` in the same order, with the names and values that the resume fingerprint hashes."""
    if settings.get("filters") == "none":  # which once implied `--no-masking`; the hashed documents still differ
        settings = {name: value for name, value in settings.items() if name != "masking"}
    if "filters" not in settings and not settings.get("valid"):  # only chat training has always hashed `valid`
        settings = {name: value for name, value in settings.items() if name != "valid"}
    return {
        _HASHED_NAMES.get(name, name): _HASHED_DEFAULTS.get(name) if value is None else value
        for name, value in settings.items()
        if value not in _UNHASHED_VALUES.get(name, ())
    }


def migrate_hashed_document(kind: str, encoded_document: bytes) -> bytes:
    """Return the JSON that the resume fingerprint hashes. A dialogue of format 5 has no `speakers` and no `dates`."""
    match = re.search(rb',"(?:speakers|dates)":\[', encoded_document) if kind == "chat" else None
    return encoded_document[: match.start()] + b"}" if match else encoded_document


def is_fingerprint_match(stored_fingerprint: str | None, fingerprint: str) -> bool:
    """A run that was stored before its command added a suffix to the fingerprint matches any suffix."""
    return stored_fingerprint in (fingerprint, fingerprint.partition("-")[0])


def is_fingerprint_comparable(stored_round_count: int, has_split_documents: bool) -> bool:
    """A checkpoint that predates shards hashed very long documents differently."""
    return stored_round_count > 0 or not has_split_documents


def migrate_round_count(stored_round_count: int, dataset_round_count: int) -> int | None:
    """Return a checkpoint's round count. One that predates shards has none, unless the dataset is a single round."""
    return stored_round_count or (1 if dataset_round_count == 1 else None)


def is_best_loss_outdated(initial_loss: float | None) -> bool:
    """A checkpoint of format 3 or earlier lacks `initial_loss`, and measured `best_loss` on other batches or noise."""
    return initial_loss is None


def is_unverified_config(manifest: Manifest, file_name: str) -> bool:
    """Formats 1 and 2 have no checksums, and allow edits to any `config.json`."""
    return not manifest.checks and file_name.endswith("config.json")


def has_end_of_text(manifest: Manifest) -> bool:
    """A concept model of format 1 was trained without the end-of-text concept."""
    return manifest.format > 1


def is_chat_template_unused(manifest: Manifest) -> bool:
    """A chat model of formats 1 to 3 was trained in DialoGPT's layout, although it stores its base's template."""
    return manifest.kind == "chat" and manifest.format < 4


def migrate_plan_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """A plan of format 1 may omit `format`."""
    return {"format": 1} | fields


def is_plan_encoder_comparable(plan_format: int, is_modular_encoder: bool) -> bool:
    """In plan format 1, a modular encoder's fingerprint includes a `repr` that changes with sentence-transformers."""
    return plan_format > 1 or not is_modular_encoder


def migrate_chat_choices(base: str, lora: int | None) -> dict[str, Any]:
    """Return the `TrainerState.choices` of a chat checkpoint of format 3 or earlier, which stores none."""
    return {"base": base, "lora": lora or 0, "uses_template": False}


def migrate_space_settings(wording: bool | None) -> dict[str, Any]:
    """A space that started training in format 7 or earlier has no lexical layer, and by default a token code."""
    return {"lexical": False, "wording": wording is not False}


def migrate_split_choice(choices: Mapping[str, Any]) -> str:
    """A chat run that started in format 5 or earlier held out random threads, instead of the latest chats."""
    return choices.get("split", "threads")


def migrate_lora_learning_rate(choices: Mapping[str, Any], learning_rate: float, base_learning_rate: float) -> float:
    """A run that started in format 3 or earlier keeps its LoRA learning rate, of 4 times the base's."""
    return learning_rate if choices["uses_template"] else 4 * base_learning_rate


def allows_unused_blocklist(settings: object) -> bool:
    """A run of format 3 or earlier may have had `--blocklist` with `--filters none`, and must resume with both."""
    return getattr(settings, "resume", False)


def compute_legacy_checksum(manifest: Manifest, file: Path) -> int | None:
    """Formats 3 and 4 store the CRC-32 of the first 4 MiB of each file. Return None for a later format."""
    if manifest.format > 4:
        return None
    with file.open("rb") as stream:
        return zlib.crc32(stream.read(1 << 22))


def migrate_word_token(token: str) -> str:
    """Return the spelling that formats 1 to 4 may have for `token`: they split emoji, and lowered İ with a dot."""
    return (
        "i\u0307" + token[1:]
        if token.startswith("i")
        else token[:1]
        if token[:1] > "\U0001f200" and not token[:1].isalpha()
        else token
    )

"""Loading the parts of a `ChatModel` from a Tercet model's directory, or from any causal model."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tercet.chat.likeness import TokenFrequencies
from tercet.chat.style import Style
from tercet.engines import load_causal_model, resolve_device
from tercet.inference.model import CausalModel
from tercet.lm.names import SCRATCH_BASES
from tercet.privacy.recitation import RecitationGuard
from tercet.retrieval.index import ExchangeIndex
from tercet.storage import PathLike, is_model, read_manifest
from tercet.storage.hub import check_model_name, resolve_model
from tercet.storage.migrations import migrate_settings


@dataclass
class ChatParts:
    """The field names are parameters of `ChatModel`."""

    forward_model: CausalModel
    backward_model: CausalModel | None = None
    window: int | None = None
    forward_weight: float = 0.0
    backward_weight: float = 1.0
    recitation_guard: RecitationGuard | None = None
    style: Style | None = None
    memory: ExchangeIndex | None = None
    reply_defaults: dict[str, Any] = field(default_factory=dict)
    token_frequencies: TokenFrequencies = ()


def resolve_chat_model(name: PathLike) -> PathLike:
    """Return the directory of a Tercet model, or the directory or hub name of any other model."""
    if not is_model(name := resolve_model(name)):
        check_model_name(name)
    return name


def load_chat_parts(name: PathLike, backward: PathLike | None, device: str, precision: str) -> ChatParts:
    load_model = functools.partial(load_causal_model, device=resolve_device(device), precision=precision)
    name, backward = resolve_chat_model(name), backward and resolve_chat_model(backward)
    is_paired = backward is None and is_model(name)
    if is_model(name):
        settings = migrate_settings(read_manifest(name, "chat"))
        parts = ChatParts(
            load_model(Path(name, "forward"), flag="its path,"),
            window=settings["window"],
            # A fine-tuned backward model favours long replies, and one trained from scratch cannot detect gibberish.
            forward_weight=1.0 if settings["base"] in SCRATCH_BASES else 0.3,
            backward_weight=settings["backward_weight"] if is_paired else 1.0,
            recitation_guard=RecitationGuard.load_from(name),
            style=Style.load_from(name),
            memory=ExchangeIndex.load_from(name),
            reply_defaults=settings.get("reply_defaults", {}),
            token_frequencies=settings.get("token_frequencies", ()),
        )
        name, backward = Path(name, "forward"), backward or Path(name, "backward")
    else:
        parts = ChatParts(load_model(name, flag="its path,", is_checked=True))
        parts.recitation_guard = load_enclosing_guard(name)
    if backward is None or backward == name:
        parts.backward_model = None if backward is None else parts.forward_model
    elif is_paired:  # trained together, so the tokenizers differ at most in their templates
        template_file, tokenizer = Path(backward, "chat_template.jinja"), parts.forward_model.tokenizer
        template = template_file.read_text("utf-8") if template_file.is_file() else None
        shared_tokenizer = tokenizer if template is None else tokenizer.copy_with_template(template)
        parts.backward_model = load_model(backward, flag="--backward", tokenizer=shared_tokenizer)
    elif is_model(backward):
        parts.backward_weight = migrate_settings(read_manifest(backward, "chat"))["backward_weight"]
        parts.backward_model = load_model(Path(backward, "backward"), flag="--backward")
    else:
        parts.backward_model = load_model(backward, flag="--backward", is_checked=True)
    return parts


def load_enclosing_guard(name: PathLike) -> RecitationGuard | None:
    """Return the guard of the Tercet model of which `name` may be a direction, such as `my-bot/forward`."""
    return RecitationGuard.load_from(Path(name).resolve().parent) if Path(name).is_dir() else None

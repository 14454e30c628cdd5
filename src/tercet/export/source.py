"""The model to export: its directions, and the facts about it that may be published."""

from dataclasses import dataclass, field
from pathlib import Path

from tercet.chat.layout import ChatLayout
from tercet.chat.loading import resolve_chat_model
from tercet.chat.settings import ReplySettings
from tercet.engines import load_causal_model
from tercet.inference.hub import find_model_directory
from tercet.lm import names
from tercet.storage import PathLike, is_model, read_manifest
from tercet.storage.hub import is_downloaded
from tercet.storage.migrations import migrate_settings

_DEFAULT_BASES = (names.ENGLISH_BASE, names.LARGE_ENGLISH_BASE, names.MULTILINGUAL_BASE)


@dataclass(frozen=True)
class ExportSource:
    directories: dict[str, Path]  # by direction; a model from outside Tercet has only "forward"
    hub_base: str | None  # never a local path
    window: int | None = None  # of a fine-tuned model
    is_from_scratch: bool = False
    reply_settings: ReplySettings = field(default_factory=ReplySettings)  # with the model's own defaults

    def load_layout(self, direction: str) -> ChatLayout:
        """Return the layout and tokenizer that `ChatModel` uses. This converts no weights to int8."""
        model = load_causal_model(self.directories[direction], "cpu", flag="its path,", is_checked=not self.window)
        return ChatLayout.from_model(model)


def open_source(model: PathLike) -> ExportSource:
    """`model` is a Tercet chat model, or any causal model by its directory or hub name."""
    if not is_model(model := resolve_chat_model(model)):
        return ExportSource({"forward": find_model_directory(model, "its path,")}, _get_hub_name(str(model)))
    settings = migrate_settings(read_manifest(model, "chat"))
    directories = {direction: Path(model, direction) for direction in ("forward", "backward")}
    base, reply_settings = settings["base"], ReplySettings.parse_keywords(settings.get("reply_defaults", {}))
    return ExportSource(
        directories, _get_hub_name(base), settings["window"], base in names.SCRATCH_BASES, reply_settings
    )


def _get_hub_name(name: str) -> str | None:
    return name if name in _DEFAULT_BASES or is_downloaded(name) else None

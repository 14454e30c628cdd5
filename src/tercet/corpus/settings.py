"""Settings for splitting documents and for preparing dialogues."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tercet.errors import SettingError
from tercet.privacy.placeholders import PLACEHOLDER_BY_RULE
from tercet.privacy.settings import MaskSettings
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting
from tercet.storage.migrations import allows_unused_blocklist

if TYPE_CHECKING:
    from tercet.privacy.masking import Masker

DEFAULT_VALIDATION_FRACTION = 0.1
MAX_VALIDATION_REPLIES = 1000  # with the default fraction


@dataclass(frozen=True, kw_only=True)
class SplitSettings(Settings):
    by: str = define_setting(
        "sentence",
        "Unit of segmentation: sentences, or runs of words with equal information content.",
        choices=("sentence", "density"),
    )
    nats: float | None = define_setting(
        None, "With --by density: information per segment. By default, that of the mean sentence.", exclusive_minimum=0
    )
    surprisal_model: str | None = define_setting(
        None, "With --by density: the model that measures information, as a hub name or a directory. By default GPT-2."
    )
    sat: str | None = define_setting(
        None, "Split with this SaT model instead of by rule: a name such as sat-3l-sm, or a directory."
    )
    max_chars: int = define_setting(200, "A longer segment is split at its strongest inner boundary.", minimum=1)
    encoding: str = copy_setting(CommonSettings, "encoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by != "density" and (self.nats or self.surprisal_model):
            raise SettingError("--nats and --surprisal-model require --by density.", "nats")


@dataclass(frozen=True, kw_only=True)
class ExportSettings(MaskSettings):
    """Settings for converting chat exports to dialogues."""

    filters: str = define_setting(
        "standard",
        "standard: DialoGPT's filters for any language. paper: as published. none: nothing is removed.",
        choices=("standard", "paper", "none"),
    )
    format: str | None = define_setting(
        None, "The export's format, such as whatsapp or csv. By default, detected from the content."
    )
    speaker: str | Sequence[str] | None = define_setting(
        None, "Train only on this person's replies. Repeat it for their names in several apps.", is_repeatable=True
    )
    session_gap: float = define_setting(180.0, "Minutes without a message that end a session.", exclusive_minimum=0)
    blocklist: str | None = define_setting(None, "A file of additional offensive words or phrases, one per line.")
    encoding: str = copy_setting(CommonSettings, "encoding")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blocklist and self.filters == "none" and not allows_unused_blocklist(self):
            raise SettingError("--blocklist has no effect with --filters none. Omit one of them.", "blocklist")

    @property
    def speaker_names(self) -> list[str]:
        """The values of `speaker`."""
        return [self.speaker] if self.speaker and isinstance(self.speaker, str) else list(self.speaker or ())


@dataclass(frozen=True, kw_only=True)
class PrepareSettings(ExportSettings):
    valid_share: float | None = define_setting(
        None,
        "Fraction of the replies that are written to the --valid file. "
        f"By default {DEFAULT_VALIDATION_FRACTION}, up to {MAX_VALIDATION_REPLIES:,} replies.",
        exclusive_minimum=0,
        maximum=0.5,
    )
    preview: str | None = define_setting(
        None, "Also show the dialogues as a chat in this HTML file, with masks marked."
    )


def create_masker(settings: MaskSettings, participants: Iterable[str] = ()) -> "Masker":
    """Return the masker that `settings` describe. `participants` are the display names of the speakers."""
    from tercet.corpus.files import iter_text, list_files
    from tercet.privacy.masking import Masker

    if not settings.masking:
        return Masker(disabled_rules=PLACEHOLDER_BY_RULE)
    encoding = getattr(settings, "encoding", "utf-8")
    paths = list_files(settings.mask) if settings.mask else []
    if not all(path.is_file() for path in paths):
        raise SettingError(
            f"--mask {settings.mask} is read more than once, so it cannot be a pipe. Pass a file.", "mask"
        )
    terms = [line for path in paths for line in iter_text(path, encoding)]
    return Masker(terms, settings.disabled_rule_names & PLACEHOLDER_BY_RULE.keys(), participants)

"""Settings for masking personal data."""

from dataclasses import dataclass

from tercet.errors import SettingError
from tercet.privacy.placeholders import PLACEHOLDER_BY_RULE
from tercet.settings import Settings, define_setting

FILTER_NAMES = ("url", "repetition", "language", "markup", "length", "offensive", "bland")
_RULE_NAMES = f"Masking rules: {', '.join(PLACEHOLDER_BY_RULE)}. Filters: {', '.join(FILTER_NAMES)}."


@dataclass(frozen=True, kw_only=True)
class MaskSettings(Settings):
    masking: bool = define_setting(True, "Replace personal data in dialogues with placeholders such as <phone>.")
    mask: str | None = define_setting(None, "A file of additional words or phrases to mask, one per line.")
    disable_rules: str | None = define_setting(None, f"Comma-separated rules to turn off. {_RULE_NAMES}")

    def __post_init__(self) -> None:
        super().__post_init__()
        if unknown_names := sorted(self.disabled_rule_names - {*PLACEHOLDER_BY_RULE, *FILTER_NAMES}):
            raise SettingError(
                f"--disable-rules has the unknown rule '{unknown_names[0]}'. {_RULE_NAMES}", "disable_rules"
            )
        if self.mask and (not self.masking or "term" in self.disabled_rule_names):
            flag = "--disable-rules term" if self.masking else "--no-masking"
            raise SettingError(f"--mask has no effect with {flag}. Omit one of them.", "mask")

    @property
    def disabled_rule_names(self) -> frozenset[str]:
        """The names in `disable_rules`, of masking rules and of filters."""
        return frozenset((self.disable_rules or "").lower().replace(",", " ").split())

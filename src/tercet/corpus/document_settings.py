"""Settings for reading documents."""

from dataclasses import dataclass

from tercet.privacy.settings import MaskSettings
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting


@dataclass(frozen=True, kw_only=True)
class FieldSettings(Settings):
    prompt_field: str | None = define_setting(None, "The JSON field or table column that holds each record's prompt.")
    response_field: str | None = define_setting(None, "The field or column that holds each record's response.")
    encoding: str = copy_setting(CommonSettings, "encoding")

    @property
    def has_custom_fields(self) -> bool:
        return bool(self.prompt_field or self.response_field)

    @property
    def field_names(self) -> dict[str, str]:
        return {"prompt": self.prompt_field or "prompt", "response": self.response_field or "response"}


@dataclass(frozen=True, kw_only=True)
class DocumentSettings(MaskSettings):
    column: str | None = define_setting(None, "The table column or JSON field that holds the text. By default, text.")
    encoding: str = copy_setting(CommonSettings, "encoding")

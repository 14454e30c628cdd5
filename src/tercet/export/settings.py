"""Settings for exporting a chat model."""

from dataclasses import dataclass

from tercet.errors import SettingError
from tercet.settings import Settings, define_setting

DEFAULT_DTYPE = "q8_0"


@dataclass(frozen=True, kw_only=True)
class ChatExportSettings(Settings):
    format: str = define_setting(
        "gguf",
        "gguf writes one file for llama.cpp and Ollama; transformers writes a directory for a model hub.",
        choices=("gguf", "transformers"),
    )
    dtype: str | None = define_setting(
        None, f"Type of the weight matrices in a GGUF file. By default {DEFAULT_DTYPE}.", choices=("q8_0", "f16")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype and self.format != "gguf":
            raise SettingError("--format transformers always writes float32. Omit --dtype.", "dtype")

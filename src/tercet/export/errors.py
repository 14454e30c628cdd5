"""The error for a model that a GGUF file would not reproduce."""

from tercet.errors import ModelError


class UnsupportedExportError(ModelError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The model cannot be exported to GGUF: {reason}. Pass --format transformers, "
            "or train from a GPT-2, Llama, Qwen2 or Qwen3 base with a byte-level tokenizer, such as the default base."
        )

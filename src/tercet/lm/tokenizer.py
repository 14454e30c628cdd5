"""A transformers tokenizer behind the `Tokenizer` interface."""

from collections.abc import Sequence
from typing import Any

import jinja2

from tercet.inference.examples import Tokens
from tercet.inference.tokenizer import Tokenizer


class TransformersTokenizer(Tokenizer):
    """The attributes are those of `source` at construction."""

    def __init__(self, source: Any) -> None:
        self.source, self.max_length, self.added_tokens = source, source.model_max_length, source.added_tokens_decoder
        self.eos_token, self.eos_token_id = source.eos_token, source.eos_token_id
        self.bos_token, self.bos_token_id = source.bos_token, source.bos_token_id
        self.pad_token_id, template = source.pad_token_id, source.chat_template
        self.chat_template = template.get("default") if isinstance(template, dict) else template

    def encode_chunk(self, texts: list[str], add_special_tokens: bool, is_markup: bool) -> list[Tokens]:
        return self._call_source(texts, add_special_tokens, is_markup)["input_ids"]

    def encode_with_offsets(self, text: str) -> tuple[Tokens, list[tuple[int, int]]]:
        encoding = self._call_source(text, False, False, return_offsets_mapping=True)
        return encoding["input_ids"], encoding["offset_mapping"]

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = False) -> str:
        return self.source.decode(tokens, skip_special_tokens=skip_special_tokens, clean_up_tokenization_spaces=False)

    def get_vocab(self) -> dict[str, int]:
        return self.source.get_vocab()

    def get_definition(self) -> str | None:
        return self.source.backend_tokenizer.to_str() if hasattr(self.source, "backend_tokenizer") else None

    def render_chat(self, messages: Sequence[dict[str, str]]) -> str | None:
        try:
            return self.source.apply_chat_template(
                list(messages), tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except (jinja2.TemplateError, TypeError, ValueError):
            return None

    def _call_source(self, texts: Any, add_special_tokens: bool, is_markup: bool, **options: bool) -> Any:
        return self.source(
            texts,
            add_special_tokens=add_special_tokens,
            split_special_tokens=not is_markup,
            return_attention_mask=False,
            return_token_type_ids=False,
            verbose=False,
            **options,
        )

"""A byte-level BPE tokenizer as GGUF metadata.

GGUF stores no pre-tokenizer, only the name of one that llama.cpp implements. It is selected by comparing the
tokenizer's definition with each of those implementations.
"""

from dataclasses import dataclass
from typing import Any

import gguf

from tercet.export.errors import UnsupportedExportError

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
_WHITESPACE = r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_QWEN2_PATTERN = _CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+" + _WHITESPACE
_LLAMA3_PATTERN = _CONTRACTIONS + r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+" + _WHITESPACE
_DIGIT_PATTERN = r"\p{N}"
# By the patterns that split a text in turn, and by whether a word that is a token bypasses the merges.
_PRE_TOKENIZER_NAMES = {
    ((_GPT2_PATTERN,), False): "gpt-2",
    ((_DIGIT_PATTERN, _GPT2_PATTERN), False): "smollm",
    ((_QWEN2_PATTERN,), False): "qwen2",
    ((_LLAMA3_PATTERN,), True): "llama-bpe",
}
_UNSUPPORTED_BPE_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix")


@dataclass(frozen=True)
class Vocabulary:
    pre_tokenizer: str
    tokens: list[str]  # one for each row of the output layer
    token_types: list[gguf.TokenType]
    merges: list[str]
    has_nfc: bool  # llama.cpp and Ollama do not normalize the input of a BPE tokenizer


def build_vocabulary(definition: dict[str, Any], vocabulary_size: int, markup: str) -> Vocabulary:
    """`definition` is the content of a tokenizer.json, and `markup` the literal text of the chat template."""
    pre_tokenizer, model = select_pre_tokenizer(definition), definition["model"]
    normalizers = {step["type"] for step in _flatten_steps(definition["normalizer"], "normalizers")}
    if unsupported := normalizers - {"NFC"}:
        raise UnsupportedExportError(f"its tokenizer has the normalizer {min(unsupported)}")
    entries = {index: (token, gguf.TokenType.NORMAL) for token, index in model["vocab"].items()}
    for token in definition["added_tokens"]:
        is_matched = not token["special"] or token["content"] in markup
        if is_matched and (token["lstrip"] or token["rstrip"] or token["single_word"]):
            raise UnsupportedExportError(f"its token {token['content']!r} depends on the adjacent characters")
        token_type = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        entries[token["id"]] = token["content"], token_type
    if max(entries) >= vocabulary_size:
        raise UnsupportedExportError(f"its tokenizer has more tokens than its {vocabulary_size:,} embeddings")
    rows = [entries.get(index, (f"[PAD{index}]", gguf.TokenType.UNUSED)) for index in range(vocabulary_size)]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    return Vocabulary(pre_tokenizer, [row[0] for row in rows], [row[1] for row in rows], merges, bool(normalizers))


def select_pre_tokenizer(definition: dict[str, Any]) -> str:
    """Return the value of `tokenizer.ggml.pre` that splits text as the tokenizer `definition` does."""
    model, steps = definition["model"], _flatten_steps(definition["pre_tokenizer"], "pretokenizers")
    is_byte_level = bool(steps) and steps[-1]["type"] == "ByteLevel"
    if model["type"] != "BPE" or not is_byte_level or any(map(model.get, _UNSUPPORTED_BPE_OPTIONS)):
        raise UnsupportedExportError("its tokenizer is not a byte-level BPE")
    patterns = tuple(filter(None, map(_get_split_pattern, steps)))
    if not (name := _PRE_TOKENIZER_NAMES.get((patterns, bool(model.get("ignore_merges"))))):
        raise UnsupportedExportError("its tokenizer splits text differently from GPT-2, SmolLM, Qwen2 and Llama 3")
    return name


def _get_split_pattern(step: dict[str, Any]) -> str | None:
    """Return the regular expression whose matches the pre-tokenizer `step` isolates, or None if it splits nothing."""
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return _GPT2_PATTERN if step.get("use_regex", True) else None
        case {"type": "Digits", "individual_digits": True}:
            return _DIGIT_PATTERN
        case {"type": "Split", "behavior": "Isolated", "invert": False, "pattern": {"Regex": pattern}}:
            return pattern
    raise UnsupportedExportError(f"llama.cpp has no equivalent of its tokenizer's {step['type']} step")


def _flatten_steps(step: dict[str, Any] | None, children_key: str) -> list[dict[str, Any]]:
    if step and step["type"] == "Sequence":
        return [leaf for child in step[children_key] for leaf in _flatten_steps(child, children_key)]
    return [step] if step else []

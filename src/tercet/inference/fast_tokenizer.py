"""A transformers tokenizer, loaded with only the `tokenizers` library.

transformers does not always use tokenizer.json as stored: a class such as `GPT2Tokenizer` keeps its vocabulary and
replaces its other components. That changes tokens (it drops SmolLM2's splitting of digits), so it is repeated here.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import tokenizers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

from tercet.inference.examples import Tokens
from tercet.inference.tokenizer import Tokenizer

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)

_NO_MAX_LENGTH = int(1e30)  # as in transformers
_QWEN2_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_STORED_CLASSES = ("TokenizersBackend", "PreTrainedTokenizer")
_CLASS_BY_MODEL_TYPE = {
    "gpt2": "GPT2Tokenizer",
    "llama": "TokenizersBackend",
    "qwen2": "Qwen2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "bert": "BertTokenizer",
}
_DEFAULT_TOKENS = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "BertTokenizer": {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "sep", "pad", "cls", "mask")},
}

type Config = dict[str, Any]


class _UnsupportedTokenizerError(Exception):
    pass


class FastTokenizer(Tokenizer):
    def __init__(self, backend: tokenizers.Tokenizer, config: Config) -> None:
        self.backend, self._named_tokens = backend, _get_named_tokens(config)
        self.added_tokens = dict(sorted(backend.get_added_tokens_decoder().items()))
        self.eos_token, self.bos_token = self._named_tokens.get("eos_token"), self._named_tokens.get("bos_token")
        ids = {name: backend.token_to_id(token) for name, token in self._named_tokens.items()}
        self.eos_token_id, self.bos_token_id, self.pad_token_id = map(ids.get, ("eos_token", "bos_token", "pad_token"))
        self.max_length = config.get("model_max_length") or config.get("max_len") or _NO_MAX_LENGTH
        template = config.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        self.chat_template = template
        self._lock = threading.Lock()  # `encode_special_tokens` is a state of the backend

    def encode_chunk(self, texts: list[str], add_special_tokens: bool, is_markup: bool) -> list[Tokens]:
        with self._lock:
            self._set_markup_mode(is_markup)
            if len(texts) <= 2:  # a batch would start a thread pool
                return [self.backend.encode(text, add_special_tokens=add_special_tokens).ids for text in texts]
            return [entry.ids for entry in self.backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)]

    def encode_with_offsets(self, text: str) -> tuple[Tokens, list[tuple[int, int]]]:
        with self._lock:
            self._set_markup_mode(False)
            encoding = self.backend.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = False) -> str:
        return self.backend.decode(tokens, skip_special_tokens=skip_special_tokens)

    def get_vocab(self) -> dict[str, int]:
        return self.backend.get_vocab()

    def get_definition(self) -> str:
        return self.backend.to_str()

    def render_chat(self, messages: Sequence[dict[str, str]]) -> str | None:
        from tercet.inference.jinja import render_chat_template

        return render_chat_template(self.chat_template or "", messages, self._named_tokens)

    def copy_with_template(self, chat_template: str) -> Tokenizer:
        tokenizer = copy.copy(self)
        tokenizer.chat_template = chat_template
        return tokenizer

    def _set_markup_mode(self, is_markup: bool) -> None:
        if self.backend.encode_special_tokens == is_markup:
            self.backend.encode_special_tokens = not is_markup


def load_fast_tokenizer(directory: Path) -> FastTokenizer | None:
    """Return the tokenizer that `AutoTokenizer` loads from `directory`, or None if only transformers can load it."""
    try:
        config = _read_config(directory)
        backend = tokenizers.Tokenizer.from_file(str(directory / "tokenizer.json"))
        class_name = _select_class(config, _read_json(directory / "config.json"), backend)
        config = _DEFAULT_TOKENS.get(class_name, {}) | config
        if backend.padding:
            config.setdefault("pad_token", backend.padding["pad_token"])
        backend.no_padding()
        backend.no_truncation()
        is_rebuilt = class_name not in _STORED_CLASSES
        if is_rebuilt:
            _REBUILDERS[class_name](backend, config)
        _add_tokens(backend, config, is_rebuilt)
        return FastTokenizer(backend, config)
    except Exception:  # `tokenizers` raises this class itself; transformers then reports a corrupt file
        return None


def _read_json(file: Path) -> Config:
    return msgspec.json.decode(file.read_bytes(), type=dict) if file.is_file() else {}


def _read_config(directory: Path) -> Config:
    config = _read_json(directory / "tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        config |= _read_json(directory / "special_tokens_map.json")
        config["legacy_added_tokens"] = _read_json(directory / "added_tokens.json")
    if (template_file := directory / "chat_template.jinja").is_file():
        config["chat_template"] = template_file.read_text("utf-8")
    if config.get("auto_map") or config.get("fix_mistral_regex"):
        raise _UnsupportedTokenizerError
    return config


def _select_class(config: Config, model_config: Config, backend: tokenizers.Tokenizer) -> str:
    model_type = model_config["model_type"]
    default_class = _CLASS_BY_MODEL_TYPE[model_type]
    name = (config.get("tokenizer_class") or model_config.get("tokenizer_class") or default_class).removesuffix("Fast")
    if model_type == "qwen2":  # transformers ignores the class that these models declare
        return default_class
    if model_type == "llama" and name == "LlamaTokenizer" and "ByteLevel" in repr(backend.pre_tokenizer):
        return default_class
    return name


def _get_named_tokens(config: Config) -> dict[str, str]:
    """Return the text of each special token that has a name, such as `eos_token`."""
    extra_tokens = config.get("extra_special_tokens")
    entries = config | (extra_tokens if isinstance(extra_tokens, dict) else {})
    return {
        name: _get_content(token)
        for name, token in entries.items()
        if name.endswith("_token") and isinstance(token, str | dict)
    }


def _get_content(token: str | Config) -> str:
    return token if isinstance(token, str) else token["content"]


def _add_tokens(backend: tokenizers.Tokenizer, config: Config, is_rebuilt: bool) -> None:
    """Add the tokens that `config` declares and tokenizer.json lacks."""
    stored = backend.get_added_tokens_decoder()
    declared = {int(index): AddedToken(**token) for index, token in config.get("added_tokens_decoder", {}).items()}
    backend.add_tokens([token for index, token in sorted(declared.items()) if repr(token) != repr(stored.get(index))])
    extra_tokens = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    named_tokens = _get_named_tokens(config).values()
    special_tokens = [*named_tokens, *map(_get_content, extra_tokens if isinstance(extra_tokens, list) else ())]
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    new_tokens = [token for token in dict.fromkeys(special_tokens) if token not in added]
    # A new index would depend on the order in which transformers adds the tokens.
    has_new_index = len([token for token in new_tokens if backend.token_to_id(token) is None]) > 1
    has_undeclared_token = is_rebuilt and "added_tokens_decoder" in config and not stored.keys() <= declared.keys()
    has_unmarked_token = is_rebuilt and any(not added[token].special for token in named_tokens if token in added)
    has_legacy_token = not config.get("legacy_added_tokens", {}).keys() <= added.keys()
    if has_new_index or has_undeclared_token or has_unmarked_token or has_legacy_token:
        raise _UnsupportedTokenizerError
    backend.add_special_tokens(new_tokens)


def _reset_bpe(backend: tokenizers.Tokenizer, has_byte_fallback: bool = False) -> None:
    model = backend.model
    if not isinstance(model, models.BPE) or model.continuing_subword_prefix or model.end_of_word_suffix:
        raise _UnsupportedTokenizerError
    model.dropout, model.unk_token, model.ignore_merges = None, None, False
    model.byte_fallback = model.fuse_unk = has_byte_fallback
    backend.normalizer = None


def _rebuild_gpt2(backend: tokenizers.Tokenizer, config: Config) -> None:
    _reset_bpe(backend)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")))
    backend.decoder = decoders.ByteLevel()


def _rebuild_qwen2(backend: tokenizers.Tokenizer, config: Config) -> None:
    _reset_bpe(backend)
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=bool(config.get("add_prefix_space")), use_regex=False)
    backend.normalizer, backend.decoder = normalizers.NFC(), decoders.ByteLevel()
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(_QWEN2_PATTERN), "isolated"), byte_level]
    )


def _rebuild_llama(backend: tokenizers.Tokenizer, config: Config) -> None:
    _reset_bpe(backend, has_byte_fallback=True)
    has_prefix_space = config.get("add_prefix_space") is not False
    prepend_scheme = ("always" if config.get("legacy") else "first") if has_prefix_space else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace("▁", prepend_scheme, split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * has_prefix_space)


def _rebuild_bert(backend: tokenizers.Tokenizer, config: Config) -> None:
    model, tokens = backend.model, _get_named_tokens(config)
    if not isinstance(model, models.WordPiece):
        raise _UnsupportedTokenizerError
    model.unk_token, model.continuing_subword_prefix, model.max_input_chars_per_word = tokens["unk_token"], "##", 100
    backend.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=config.get("tokenize_chinese_chars", True),
        strip_accents=config.get("strip_accents"),
        lowercase=config.get("do_lower_case", True),
    )
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    separator, start = tokens["sep_token"], tokens["cls_token"]
    if (separator_id := backend.token_to_id(separator)) is None or (start_id := backend.token_to_id(start)) is None:
        raise _UnsupportedTokenizerError
    backend.post_processor = processors.BertProcessing((separator, separator_id), (start, start_id))


_REBUILDERS: dict[str, Callable[[tokenizers.Tokenizer, Config], None]] = {
    "GPT2Tokenizer": _rebuild_gpt2,
    "Qwen2Tokenizer": _rebuild_qwen2,
    "LlamaTokenizer": _rebuild_llama,
    "BertTokenizer": _rebuild_bert,
}

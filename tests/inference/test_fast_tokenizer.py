"""The tokenizer without transformers, against `AutoTokenizer` on the same directory."""

import json

import pytest
import tokenizers
from transformers import AutoTokenizer

from tercet.engines import load_tokenizer, wrap_tokenizer
from tercet.inference.fast_tokenizer import FastTokenizer, load_fast_tokenizer
from tercet.lm import names
from tercet.storage.migrations import FORMAT_7_DECODER

TEXTS = [
    "Hello, World! It's 12345 o'clock; we'LL see.",
    "  two spaces,\ttab  7\n\nand lines \r\n",
    "주말 잘 보냈어요? 天气 Cafe\u0301 naïve 🙂",
    "a <|endoftext|> b<|im_end|>\n<s> c</s>[SEP] <mask> <think>",
    "",
    "word " * 300,
]
MESSAGES = [{"role": "user", "content": "<a>"}, {"role": "assistant", "content": "b"}, {"role": "user", "content": "c"}]
TEMPLATE = """{{ bos_token }}{% for m in messages %}
    {% if m.role == 'system' %}{% continue %}{% endif %}
    {% generation %}{{ m | tojson }}{% endgeneration %}{{ eos_token }}
{% endfor %}{% if add_generation_prompt and tools is none and not enable_thinking %}{{ strftime_now('%Y') }}
{% endif %}"""


def assert_matches_transformers(directory):
    actual, expected = load_fast_tokenizer(directory), wrap_tokenizer(AutoTokenizer.from_pretrained(directory))
    for name in (
        "eos_token",
        "bos_token",
        "eos_token_id",
        "bos_token_id",
        "pad_token_id",
        "chat_template",
        "max_length",
    ):
        assert getattr(actual, name) == getattr(expected, name), name
    assert repr(actual.added_tokens) == repr(expected.added_tokens)
    for add_special_tokens in (False, True):
        assert actual.encode_texts(TEXTS, add_special_tokens) == expected.encode_texts(TEXTS, add_special_tokens)
    for text, tokens in zip(TEXTS, expected.encode_markup(TEXTS), strict=True):
        assert actual.encode_markup([text]) == [tokens]
        assert actual.encode_with_offsets(text) == expected.encode_with_offsets(text)
        assert actual.decode(tokens) == expected.decode(tokens)
        assert actual.decode_text(tokens) == expected.decode_text(tokens)
    if expected.chat_template:
        assert actual.render_chat(MESSAGES) == expected.render_chat(MESSAGES) is not None


def save_tokenizer(directory, backend, model_type, **config):
    special_tokens = [
        "<|endoftext|>",
        "<|im_end|>",
        "<s>",
        "</s>",
        "<unk>",
        "[UNK]",
        "[SEP]",
        "[CLS]",
        "[PAD]",
        "[MASK]",
    ]
    backend.train_from_iterator(TEXTS * 3, vocab_size=400, show_progress=False, special_tokens=special_tokens)
    backend.add_tokens(["<think>"])
    backend.enable_truncation(8)
    backend.save(str(directory / "tokenizer.json"))
    (directory / "config.json").write_text(json.dumps({"model_type": model_type}))
    (directory / "tokenizer_config.json").write_text(json.dumps(config))
    return directory


def create_byte_level():
    return tokenizers.ByteLevelBPETokenizer(lowercase=True, add_prefix_space=True)  # which a rebuild discards


@pytest.mark.parametrize(
    ("create_backend", "model_type", "config"),
    [
        (create_byte_level, "gpt2", {}),
        (create_byte_level, "gpt2", {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<new>"}),
        (create_byte_level, "llama", {"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": True}),
        (create_byte_level, "llama", {"tokenizer_class": "LlamaTokenizerFast", "eos_token": "</s>"}),
        (create_byte_level, "llama", {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}),
        (create_byte_level, "qwen2", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        (create_byte_level, "qwen3", {"eos_token": "<|im_end|>", "additional_special_tokens": ["<extra>"]}),
        (tokenizers.SentencePieceBPETokenizer, "gpt2", {}),
        (tokenizers.SentencePieceBPETokenizer, "llama", {"tokenizer_class": "LlamaTokenizer"}),
        (tokenizers.SentencePieceBPETokenizer, "llama", {"tokenizer_class": "LlamaTokenizer", "legacy": True}),
        (
            tokenizers.SentencePieceBPETokenizer,
            "llama",
            {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False},
        ),
        (tokenizers.BertWordPieceTokenizer, "bert", {"model_max_length": 64}),
        (tokenizers.BertWordPieceTokenizer, "bert", {"do_lower_case": False, "tokenize_chinese_chars": False}),
    ],
)
def test_matches_transformers_before_and_after_saving(tmp_path, create_backend, model_type, config):
    assert_matches_transformers(save_tokenizer(tmp_path, create_backend(), model_type, **config))
    AutoTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert_matches_transformers(tmp_path)


@pytest.mark.parametrize("name", [names.ENGLISH_BASE, FORMAT_7_DECODER, names.ENGLISH_ENCODER])
def test_pretrained_tokenizer_matches_transformers(download_model, name):
    assert_matches_transformers(download_model(name))


def test_unknown_class_is_loaded_by_transformers(tmp_path):
    directory = save_tokenizer(tmp_path, create_byte_level(), "gpt2", tokenizer_class="GPTNeoXTokenizer")
    tokenizer, expected = load_tokenizer(directory), AutoTokenizer.from_pretrained(directory)
    assert not isinstance(tokenizer, FastTokenizer)
    assert tokenizer.encode_texts(TEXTS[:1]) == [expected.encode(TEXTS[0], add_special_tokens=False)]


@pytest.mark.parametrize("template", ["{{ raise_exception('no') }}", "{{ messages.append(1) }}", "{% if %}"])
def test_failing_or_unsafe_template_renders_nothing(tmp_path, template):
    directory = save_tokenizer(tmp_path, create_byte_level(), "gpt2", chat_template=template)
    assert load_fast_tokenizer(directory).render_chat(MESSAGES) is None


def test_copy_shares_the_backend_and_has_its_own_template(tmp_path):
    tokenizer = load_fast_tokenizer(save_tokenizer(tmp_path, create_byte_level(), "gpt2", chat_template="first"))
    copy = tokenizer.copy_with_template("second")
    assert copy.backend is tokenizer.backend
    assert (tokenizer.render_chat(MESSAGES), copy.render_chat(MESSAGES)) == ("first", "second")

import json

import gguf
import pytest
import tokenizers
from tokenizers import normalizers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split
from transformers import Qwen2Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter

from tercet.errors import ModelError
from tercet.export.vocabulary import build_vocabulary


def build_definition(pre_tokenizer, normalizer=None, added_tokens=(), **options):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], **options))
    tokenizer.pre_tokenizer, tokenizer.normalizer = pre_tokenizer, normalizer
    tokenizer.add_tokens(list(added_tokens))
    return json.loads(tokenizer.to_str())


def build_split(pattern):
    return Sequence([Split(tokenizers.Regex(pattern), "isolated"), ByteLevel(False, use_regex=False)])


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        (build_definition(ByteLevel(False)), "gpt-2"),
        (build_definition(Sequence([Digits(True), ByteLevel(False)])), "smollm"),
        (json.loads(Qwen2Tokenizer().backend_tokenizer.to_str()), "qwen2"),
        (build_definition(build_split(TikTokenConverter().pattern), ignore_merges=True), "llama-bpe"),
    ],
)
def test_pre_tokenizer_is_selected_by_its_definition(definition, expected):
    assert build_vocabulary(definition, 10, "").pre_tokenizer == expected


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        (build_definition(Metaspace()), "not a byte-level BPE"),
        (build_definition(ByteLevel(False), end_of_word_suffix="</w>"), "not a byte-level BPE"),
        (build_definition(ByteLevel(True)), "ByteLevel step"),
        (build_definition(Sequence([Digits(False), ByteLevel(False)])), "Digits step"),
        (build_definition(build_split(r"\w+")), "splits text differently"),
        (build_definition(ByteLevel(False), ignore_merges=True), "splits text differently"),
        (build_definition(ByteLevel(False), normalizers.Lowercase()), "normalizer Lowercase"),
        (build_definition(ByteLevel(False), added_tokens=[tokenizers.AddedToken("<x>", rstrip=True)]), "adjacent"),
        (build_definition(ByteLevel(False), added_tokens=["<x>", "<y>"]), "more tokens than its 4 embeddings"),
    ],
)
def test_tokenizer_that_llama_cpp_would_not_reproduce_is_rejected(definition, reason):
    with pytest.raises(ModelError, match=reason):
        build_vocabulary(definition, 4, "")


def test_vocabulary_is_padded_to_the_output_layer():
    added_tokens = [tokenizers.AddedToken("<end>", special=True), "<think>"]
    vocabulary = build_vocabulary(build_definition(ByteLevel(False), normalizers.NFC(), added_tokens), 6, "")
    assert vocabulary.tokens == ["a", "b", "ab", "<end>", "<think>", "[PAD5]"] and vocabulary.merges == ["a b"]
    types = gguf.TokenType
    assert vocabulary.token_types[2:] == [types.NORMAL, types.CONTROL, types.USER_DEFINED, types.UNUSED]
    assert vocabulary.has_nfc

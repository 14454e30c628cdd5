"""Synthetic corpora and tiny random base models. They are built without Tercet, so every version gets the same."""

import itertools
import json
import random
from pathlib import Path

import tokenizers
import torch
import transformers

from . import cases

_TOPIC_WORDS = [
    ["cat", "dog", "horse", "sheep", "goat", "rabbit"],
    ["apple", "pear", "plum", "grape", "peach", "melon"],
    ["hammer", "saw", "drill", "wrench", "chisel", "pliers"],
]
_EXCHANGES = [
    ("what is the cat doing?", "the cat is asleep."),
    ("where is the hammer?", "it is in the shed."),
    ("do you like plums?", "yes, very much."),
    ("who went to the farm?", "Ann did. She bought a goat."),
    ("오늘 날씨 어때?", "비가 와요."),
]
_CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nYou are an assistant.<|im_end|>\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


def write_fixtures() -> None:
    """Write the paths that `cases` names, relative to the current directory."""
    rng = random.Random(0)
    Path(cases.TOPICS).parent.mkdir(exist_ok=True)
    lines = [" ".join(rng.choices(words, k=8)) for words in rng.choices(_TOPIC_WORDS, k=1000)]
    Path(cases.TOPICS).write_text("\n".join(lines) + "\n", "utf-8")

    purchases = [("farm", "goat", "brown"), ("market", "plum", "purple"), ("store", "drill", "red")]
    stories = [
        [f"{name} went to the {shop}.", f"{name} bought a {item}.", f"The {item} was {color}.", f"{name} went home."]
        for name, (shop, item, color) in itertools.product(("Ann", "Bo", "Cy", "Di"), purchases)
    ]
    stories = [story[: rng.randint(3, 4)] for story in stories * 5]
    dialogues = [list(itertools.chain(*rng.sample(_EXCHANGES, rng.randint(1, 2)))) for _ in range(60)]
    _write_jsonl(cases.STORIES, [{"text": " ".join(story)} for story in stories])
    _write_jsonl(cases.RESPONSES, [{"prompt": story[0], "response": " ".join(story[1:])} for story in stories])
    _write_jsonl(cases.DIALOGUES, [{"turns": turns} for turns in dialogues])

    tokenizer = _train_tokenizer(list(itertools.chain(*stories, *dialogues)))
    _write_llama(tokenizer)
    _write_bert(cases.ENCODER, tokenizer, hidden_size=32)  # too narrow for the int8 kernels
    _write_bert(cases.INT8_ENCODER, tokenizer, hidden_size=64)
    _write_modular_encoder()


def _write_jsonl(path: str, records: list[dict]) -> None:
    Path(path).write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")


def _train_tokenizer(texts: list[str]) -> transformers.PreTrainedTokenizerFast:
    backend = tokenizers.ByteLevelBPETokenizer()
    special_tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    backend.train_from_iterator(texts, 420, show_progress=False, special_tokens=special_tokens)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(backend.to_str()),
        eos_token="<|endoftext|>",
        pad_token="<|endoftext|>",
        chat_template=_CHAT_TEMPLATE,
    )


def _write_llama(tokenizer: transformers.PreTrainedTokenizerFast) -> None:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=512,
        initializer_range=0.1,
        bos_token_id=0,
        eos_token_id=0,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(cases.LLAMA)
    tokenizer.save_pretrained(cases.LLAMA)


def _write_bert(directory: str, tokenizer: transformers.PreTrainedTokenizerFast, hidden_size: int) -> None:
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        intermediate_size=hidden_size,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=1024,
    )
    transformers.BertModel(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def _write_modular_encoder() -> None:
    """Max pooling makes Tercet run the encoder through sentence-transformers, with a different fingerprint."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    model = SentenceTransformer(modules=[Transformer(cases.ENCODER), Pooling(32, "max")], device="cpu")
    model.save(cases.MODULAR_ENCODER, create_model_card=False)


if __name__ == "__main__":
    write_fixtures()

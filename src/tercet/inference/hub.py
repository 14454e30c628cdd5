"""The local directory of a model that is named by its path or by its name on the model hub."""

from pathlib import Path

from tercet.inference.fast_tokenizer import TOKENIZER_FILES
from tercet.storage import PathLike
from tercet.storage.hub import download_snapshot

ENCODER_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")

_FILE_PATTERNS = [
    *("config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json"),
    *("model-*-of-*.safetensors", "vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "?_Pooling/config.json"),
    *TOKENIZER_FILES,
    *ENCODER_FILES,
]


def find_model_directory(name: PathLike, flag: str) -> Path:
    """Return `name` if it is a directory, and otherwise download its config, tokenizer and safetensors files."""
    return Path(name) if Path(name).is_dir() else download_snapshot(name, _FILE_PATTERNS, flag)

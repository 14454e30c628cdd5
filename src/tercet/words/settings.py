"""Settings for training word vectors."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tercet.corpus.document_settings import DocumentSettings
from tercet.errors import SettingError
from tercet.settings import CommonSettings, copy_setting, define_setting, format_flag

_WORD2VEC_FORMATS = ("word2vec", "word2vec-binary", "glove")
IMPORT_FORMATS = (*_WORD2VEC_FORMATS, "fasttext", "parquet")
EXPORT_FORMATS = (*_WORD2VEC_FORMATS, "projector")
TOKEN_STYLES = ("prose", "spaces", "morphemes")
WEIGHTINGS = ("mean", "sif")
MAX_DIMENSION, MAX_NGRAM_LENGTH = 10_000, 32
DEFAULT_RESTRICT = 300_000  # most frequent words that an evaluation uses
DEFAULT_RECALL = 0.95  # of all-pairs neighbours
DEFAULT_CHANGE_MIN_COUNT = 50  # a rarer word's vector differs between any two trainings

# Further training cannot change these.
_FIXED_SETTINGS = ("dim", "tokens", "subwords", "min_n", "max_n")
# Further training does not inherit these, except for `mask`.
_PER_RUN_SETTINGS = (*DocumentSettings.get_field_names(), "workers", "device", "freeze")


@dataclass(frozen=True, kw_only=True)
class WordSettings(DocumentSettings):
    method: str = define_setting(
        "skip-gram", "Predict a word from each neighbour, or from their mean.", choices=("skip-gram", "cbow")
    )
    dim: int = define_setting(100, "Dimension of the vectors.", minimum=1, maximum=MAX_DIMENSION)
    window: int = define_setting(5, "Maximum distance of a context word.", minimum=1, maximum=1000)
    negative: int = define_setting(5, "Noise words for each pair.", minimum=1, maximum=100)
    epochs: int = define_setting(5, "Passes over the text.", minimum=1)
    min_count: int = define_setting(5, "Words with a lower count are omitted.", minimum=1)
    max_vocab: int | None = define_setting(None, "Keep at most this many words, the most frequent.", minimum=1)
    sample: float | None = define_setting(
        None,
        "Subsample words above this relative frequency; 0 keeps all. By default 1e-4, or more for a small corpus.",
        minimum=0,
        maximum=1,
    )
    noise_exponent: float = define_setting(
        0.75, "Noise words are sampled in proportion to their count to this power.", minimum=-2, maximum=2
    )
    learning_rate: float = define_setting(
        0.05, "Initial learning rate; it decays linearly.", exclusive_minimum=0, maximum=1
    )
    shuffle: bool = define_setting(False, "Shuffle the corpus each epoch, so that its end has no extra influence.")
    tokens: str = define_setting(
        "prose",
        "prose: lower case, no punctuation. spaces: split on spaces and keep as is. morphemes: Korean, by Kiwi.",
        choices=TOKEN_STYLES,
    )
    subwords: bool = define_setting(False, "Learn character n-grams too, so that unseen words get vectors.")
    min_n: int = define_setting(3, "Shortest n-gram. A Hangul syllable counts as its two or three letters.", minimum=1)
    max_n: int = define_setting(6, "Longest n-gram.", minimum=1, maximum=MAX_NGRAM_LENGTH)
    phrases: bool = define_setting(False, "Join collocated pairs, such as new_york.")
    phrase_threshold: float = define_setting(0.5, "Minimum normalised PMI of a phrase.", minimum=-1, maximum=1)
    freeze: bool = define_setting(False, "With --from, keep that model's vectors unchanged, and train only new words.")
    workers: int = define_setting(
        0, "Threads; 0 or -1 is every core. Only 1 is deterministic.", minimum=-1, maximum=1024
    )
    seed: int = copy_setting(CommonSettings, "seed")
    device: str = define_setting(
        "auto", "cpu, cuda or cuda:N; auto selects a GPU for jobs long enough to be faster on it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_n > self.max_n:
            raise SettingError(f"--min-n ({self.min_n}) must not exceed --max-n ({self.max_n}).")
        if self.device not in ("auto", "cpu") and not self.device.startswith("cuda"):
            raise SettingError(f"--device must be auto, cpu, cuda or cuda:N for word vectors, not {self.device!r}.")
        if (self.subwords or self.freeze) and self.device.startswith("cuda"):
            raise SettingError(f"--{'subwords' if self.subwords else 'freeze'} trains on the CPU only. Omit --device.")


@dataclass(frozen=True, kw_only=True)
class DocumentVectorSettings(DocumentSettings):
    dim: int = copy_setting(WordSettings, "dim")
    negative: int = copy_setting(WordSettings, "negative")
    epochs: int = copy_setting(WordSettings, "epochs", 20)
    min_count: int = copy_setting(WordSettings, "min_count")
    max_vocab: int | None = copy_setting(WordSettings, "max_vocab")
    sample: float | None = copy_setting(WordSettings, "sample")
    noise_exponent: float = copy_setting(WordSettings, "noise_exponent")
    learning_rate: float = copy_setting(WordSettings, "learning_rate")
    tokens: str = copy_setting(WordSettings, "tokens")
    workers: int = copy_setting(WordSettings, "workers")
    seed: int = copy_setting(WordSettings, "seed")

    def to_word_settings(self) -> WordSettings:
        """Documents are shuffled, since a table is often sorted by label."""
        return WordSettings(**self.to_dict(), shuffle=True, device="cpu")


def inherit_settings(previous: WordSettings, options: Mapping[str, Any], is_imported: bool) -> WordSettings:
    """Return the settings of a model that continues from `previous`. Imported vectors may take other tokens.

    `mask` is inherited, since its terms would otherwise join the vocabulary. A rule that was disabled is enabled again.
    """
    inherited = {name: value for name, value in previous.to_dict().items() if name not in _PER_RUN_SETTINGS}
    settings = WordSettings.parse_keywords({**inherited, **options})
    if previous.mask and "mask" not in options and settings.masking and "term" not in settings.disabled_rule_names:
        if not Path(previous.mask).exists():
            raise SettingError(
                f"The model was trained with --mask {previous.mask}, which does not exist. Pass the file's current "
                "path as --mask, or pass --disable-rules term to learn its terms.",
                "mask",
            )
        settings = replace(settings, mask=previous.mask)
    for name in _FIXED_SETTINGS:
        if getattr(settings, name) != inherited[name] and not (name == "tokens" and is_imported):
            raise SettingError(f"The model was trained with {name} = {inherited[name]}, which cannot change.", name)
    return settings


def check_positive(**values: int | None) -> None:
    """Raise `SettingError` unless each of `values` is a positive integer or None."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, numbers.Integral) and value >= 1):
            raise SettingError(f"{format_flag(name)} must be an integer of at least 1, not {value!r}.", name)

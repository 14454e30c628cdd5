"""Settings for training a chat model. Resume fingerprints depend on the order of the fields and base classes."""

from dataclasses import dataclass

from tercet.corpus.settings import ExportSettings
from tercet.errors import SettingError
from tercet.lm.names import ENGLISH_BASE, LARGE_ENGLISH_BASE, MULTILINGUAL_BASE, MULTILINGUAL_ENCODER
from tercet.settings import define_setting
from tercet.training.settings import TrainSettings

DEFAULT_LORA_RANK = 8


@dataclass(frozen=True, kw_only=True)
class ChatSettings(ExportSettings, TrainSettings):
    base: str | None = define_setting(
        None,
        "Model to start from: a hub name, a directory, or scratch-tiny, -small, -medium, -117m, -345m or -762m. "
        f"By default {ENGLISH_BASE} for English ({LARGE_ENGLISH_BASE} on a GPU or from 60 minutes), "
        f"and {MULTILINGUAL_BASE} for other languages.",
    )
    encoder: str | None = define_setting(
        None,
        "Sentence encoder that initializes a new model's token embeddings, or searches --memory: a hub name or a "
        f"directory. For a new model, by default {MULTILINGUAL_ENCODER}, unless --base is passed.",
    )
    window: int = define_setting(256, "Tokens in a training window. A longer dialogue is split.", minimum=16)
    lora: int | None = define_setting(
        None,
        f"LoRA rank; 0 trains all weights. By default {DEFAULT_LORA_RANK}, or 0 for a new model or under CUDA.",
        minimum=0,
        maximum=1024,
    )
    valid: str | None = define_setting(None, "Dialogues to validate on. By default, some threads are held out.")
    recitation_guard: bool = define_setting(
        True, "Resist memorising long messages, and reject replies that recite one. Turn off for fixed answers."
    )
    memory: bool = define_setting(
        False, "Store an index of the masked chats with the model, and train it to answer from retrieved exchanges."
    )
    from_model: str | None = define_setting(
        None, "A chat model to continue: it is trained on what is new in the input, and on a replay of the rest."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("base", "encoder"):
            if self.from_model and getattr(self, name):
                raise SettingError(f"--from continues the weights of {self.from_model}. Omit --{name}.", name)


@dataclass(frozen=True, kw_only=True)
class ReinforceSettings(ExportSettings, TrainSettings):
    group: int = define_setting(8, "Number of replies sampled for each history.", minimum=2, maximum=64)
    baseline: str = define_setting(
        "group", "Reward baseline: the replies to the same history, or the entire batch.", choices=("group", "batch")
    )
    kl: float = define_setting(0.12, "Penalty per nat of KL divergence from the initial model.", minimum=0)
    copy_penalty: float = define_setting(
        7.0, "Penalty for copying all of a reply's bigrams from the previous turn.", minimum=0
    )

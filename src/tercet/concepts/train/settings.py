"""Settings for training concept spaces and concept models."""

from dataclasses import dataclass

from tercet.concepts.networks.architecture import METHOD_NAMES, SIZE_PRESETS, MethodArchitecture
from tercet.concepts.schedules import compute_alpha_bars
from tercet.concepts.settings import MAX_CODEBOOKS
from tercet.corpus.settings import SplitSettings
from tercet.errors import SettingError
from tercet.lm.names import ENGLISH_DECODER, ENGLISH_ENCODER, MULTILINGUAL_BASE, MULTILINGUAL_ENCODER, SONAR
from tercet.settings import define_setting
from tercet.training.settings import ModelTrainSettings


@dataclass(frozen=True, kw_only=True)
class SpaceSettings(SplitSettings, ModelTrainSettings):
    encoder: str | None = define_setting(
        None,
        "Any sentence-transformers model, by its hub name or directory, or your own torch module as FILE.py:NAME. "
        f"By default {ENGLISH_ENCODER} for text in Latin script, and {MULTILINGUAL_ENCODER} for other text.",
    )
    decoder: str | None = define_setting(
        None,
        "Causal model that initializes the decoder: a hub name, a directory, or scratch-tiny, -small or -medium. "
        f"By default {ENGLISH_DECODER} for English, and {MULTILINGUAL_BASE} for other languages.",
    )
    tune_encoder: bool = define_setting(
        False, "Also train the pretrained encoder's own weights, along with the decoder."
    )
    wording: bool | None = define_setting(
        None, "Append a fixed code of the exact tokens to each vector. No model predicts it. By default, there is none."
    )
    lexical: bool = define_setting(
        True,
        "Learn a layer that adds a sentence's words to the encoder's vector. Without it, decoding paraphrases.",
    )
    sonar: str | None = define_setting(
        None,
        f"Use Meta's SONAR ({SONAR}, or --encoder and --decoder) without training, with this language code, "
        "such as eng_Latn or kor_Hang. Its weights are not for commercial use.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sonar and (self.tune_encoder or self.epochs or self.learning_rate):
            raise SettingError("--sonar does not train SONAR. Omit --tune-encoder, --epochs and --learning-rate.")


class SizePresetMixin:
    """For a settings class with a `size` preset, and with fields that override the preset's values."""

    size: str

    @property
    def resolved_sizes(self) -> dict[str, int]:
        """The values of those fields, with the preset's value for each that is None."""
        preset = SIZE_PRESETS[self.size]
        return {name: getattr(self, name) or value for name, value in preset.items() if hasattr(self, name)}


@dataclass(frozen=True, kw_only=True)
class ConceptSettings(SizePresetMixin, ModelTrainSettings):
    method: str = define_setting(
        "two-tower", f"How the next concept is predicted: {', '.join(METHOD_NAMES)}, or your own as FILE.py:NAME."
    )
    size: str = define_setting(
        "small", "Size preset of the network. The width and layer options override it.", choices=tuple(SIZE_PRESETS)
    )
    width: int | None = define_setting(
        None, "Hidden size of the network, a multiple of 64.", minimum=64, maximum=8192, multiple_of=64
    )
    layers: int | None = define_setting(None, "Layers, for every method but two-tower.", minimum=1, maximum=128)
    context_layers: int | None = define_setting(None, "Layers of the context encoder.", minimum=1, maximum=128)
    denoiser_layers: int | None = define_setting(None, "Layers of the denoiser.", minimum=1, maximum=128)
    window: int | None = define_setting(
        None, "Sentences per training sequence. By default 16, or 128 for responses.", minimum=2
    )
    batch: int | None = define_setting(
        None, "Concepts per batch. By default, chosen for the data and the device.", minimum=2
    )
    schedule: str = define_setting("quadratic", "Diffusion noise schedule: cosine, quadratic[:β0,βT] or sigmoid[:γ,δ].")
    weighting: str = define_setting(
        "none",
        "Loss weighting: by diffusion's signal-to-noise ratio, clamped to 0 to 10 (snr) or 0.001 to 5 (snr-floor), "
        "or by each sentence's fragility.",
        choices=("none", "snr", "snr-floor", "fragility"),
    )
    codebooks: int = define_setting(
        16, "Number of the space's codebooks that a quantized model predicts.", minimum=1, maximum=MAX_CODEBOOKS
    )
    decoder_loss: float = define_setting(
        0.0,
        "Weight of the lexical decoder's token loss, given the predicted concept, for mse and diffusion.",
        minimum=0,
    )
    recitation_guard: bool = define_setting(
        True, "If trained on dialogues, reject text that recites them. Turn off for fixed answers."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        compute_alpha_bars(self.schedule)  # rejects an invalid schedule
        if self.method in METHOD_NAMES and "tower" not in self.method and self.weighting.startswith("snr"):
            raise SettingError(f"--weighting {self.weighting} requires a diffusion method: one-tower or two-tower.")

    @property
    def architecture(self) -> MethodArchitecture:
        return MethodArchitecture.from_settings(self.to_dict() | self.resolved_sizes)

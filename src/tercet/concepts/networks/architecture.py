"""The hyperparameters that a network over concepts is built from, in training and on loading."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import msgspec

from tercet.errors import ModelError

METHOD_NAMES = ("mse", "contrastive", "one-tower", "two-tower", "quant-d", "quant-c", "sonar-llm")  # built in

# By `--size`: the defaults of the settings with these names, and the expansion factor of the feed-forward layers.
SIZE_PRESETS = {
    "small": {"width": 384, "layers": 3, "context_layers": 2, "denoiser_layers": 3, "expansion": 2},
    "medium": {"width": 768, "layers": 8, "context_layers": 3, "denoiser_layers": 6, "expansion": 3},
    "large": {"width": 1280, "layers": 16, "context_layers": 4, "denoiser_layers": 10, "expansion": 4},
    "1.6b": {"width": 2048, "layers": 24, "context_layers": 5, "denoiser_layers": 13, "expansion": 4},
}


class Architecture(msgspec.Struct, frozen=True):
    """No field has a default, so that a missing or renamed stored setting cannot build a different network."""

    size: Literal["small", "medium", "large", "1.6b"]
    schedule: str
    hidden_size: int = msgspec.field(name="width")
    context_layer_count: int = msgspec.field(name="context_layers")
    denoiser_layer_count: int = msgspec.field(name="denoiser_layers")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Read the fields from `settings`, as a manifest stores them, and ignore all other keys."""
        try:
            return msgspec.convert(settings, cls)
        except msgspec.ValidationError as error:
            raise ModelError(
                f"The model's stored settings do not define its architecture ({error}). "
                "Restore its manifest or train it again."
            ) from None

    @property
    def intermediate_size(self) -> int:
        return SIZE_PRESETS[self.size]["expansion"] * self.hidden_size


class MethodArchitecture(Architecture, frozen=True):
    method: str
    weighting: str
    layer_count: int = msgspec.field(name="layers")  # of a method with one tower
    codebook_count: int = msgspec.field(name="codebooks")

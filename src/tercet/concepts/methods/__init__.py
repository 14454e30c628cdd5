"""The methods of predicting the next concept."""

import dataclasses

from tercet.concepts.methods.base import Method
from tercet.concepts.methods.contrastive import Contrastive
from tercet.concepts.methods.mse import MeanSquaredError
from tercet.concepts.methods.one_tower import OneTower
from tercet.concepts.methods.quantized import QuantContinuous, QuantDiscrete
from tercet.concepts.methods.sonar_llm import SonarLlm
from tercet.concepts.methods.two_tower import TwoTower
from tercet.errors import SettingError
from tercet.extensions import ExtensionPoint
from tercet.progress import logger
from tercet.settings import Settings, format_flag

METHODS: dict[str, type[Method]] = {
    "mse": MeanSquaredError,
    "contrastive": Contrastive,
    "one-tower": OneTower,
    "two-tower": TwoTower,
    "quant-d": QuantDiscrete,
    "quant-c": QuantContinuous,
    "sonar-llm": SonarLlm,
}
METHOD_EXTENSIONS = ExtensionPoint("method", "tercet.methods", Method, METHODS)


def warn_unused_settings(method_name: str, settings: Settings) -> None:
    if names := _find_unused_settings(method_name, settings):
        logger.warning(f"{method_name} does not use {', '.join(map(format_flag, names))}.")


def reject_unused_settings(method_name: str, settings: Settings) -> None:
    if names := _find_unused_settings(method_name, settings):
        raise SettingError(f"{method_name} does not use {', '.join(map(format_flag, names))}. Omit that.", names[0])


def _find_unused_settings(method_name: str, settings: Settings) -> list[str]:
    """Return the names of the `settings` that differ from their defaults and apply only to other methods."""
    if method_name not in METHODS:  # a custom method may read any setting
        return []
    specific_names = {name for method in METHODS.values() for name in method.specific_settings}
    changed_names = [f.name for f in dataclasses.fields(settings) if getattr(settings, f.name) != f.default]
    return [name for name in changed_names if name in specific_names - METHODS[method_name].specific_settings]

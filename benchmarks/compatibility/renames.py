"""Feature detection for the public names that differ between versions. Callers use the latest name."""

import functools
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import tercet

# The latest keyword, its former name, and the `think` command that has the corresponding flag.
_RENAMED_KEYWORDS = {
    "pin_strength": ("pull", "generate"),
    "decoder_space": ("speaker", "generate"),
    "guidance_penalty": ("restraint", "reinforce"),
}


def translate_keywords(**options: Any) -> dict[str, Any]:
    """Return `options` with the keywords that the imported version accepts."""
    for keyword, (former_keyword, command) in _RENAMED_KEYWORDS.items():
        if keyword in options and f"--{keyword.replace('_', '-')}" not in _read_help(command):
            options[former_keyword] = options.pop(keyword)
    return options


def get_batch_method(model: Any, name: str) -> Callable[..., Any]:
    return getattr(model, f"{name}_batch", None) or getattr(model, f"{name}_many")


def get_baseline_trainer() -> Callable[..., Any]:
    return getattr(tercet, "train_baseline", None) or tercet.train_rival


@functools.cache
def _read_help(command: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "tercet", "think", command, "--help"], encoding="utf-8")

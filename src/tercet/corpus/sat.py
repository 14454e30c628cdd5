"""Sentence segmentation with SaT (Frohmann et al., 2024), a model that needs no punctuation."""

import functools
import itertools
from pathlib import Path
from typing import Any

from tercet.errors import ModelError


def find_sat_starts(line: str, model_name: str) -> list[int]:
    """Return the offsets at which the sentences of `line` start. `model_name` is a hub name or a directory."""
    model, threshold = _load_sat(model_name)
    # `line` has no inner line breaks, so the sentences concatenate to it exactly.
    sentences = model.split(line, threshold) if line.strip() else []
    return list(itertools.accumulate(map(len, sentences[:-1]), initial=0))


@functools.cache
def _load_sat(name: str) -> tuple[Any, float]:
    """Return the model and its boundary threshold."""
    try:
        import onnxruntime
        from wtpsplit import SaT
    except ImportError:
        raise ModelError("--sat needs wtpsplit and onnxruntime. Install them with: pip install 'tercet[sat]'") from None
    tokenizer_options = {"tokenizer_name_or_path": name} if Path(name, "tokenizer.json").is_file() else {}
    # The ONNX export is used, since new releases of transformers break wtpsplit's torch model.
    providers = [
        p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in onnxruntime.get_available_providers()
    ]
    try:
        model = SaT(
            name, hub_prefix=None if "/" in name else "segment-any-text", ort_providers=providers, **tokenizer_options
        )
    except Exception as error:  # the hub, its HTTP client and the file readers share no exception class
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"The SaT model '{name}' could not be loaded: {reason}\nPass --sat a hub name or a directory."
        ) from None
    # These are wtpsplit's own thresholds, which it would select by substrings of a directory's entire path.
    return model, 0.25 if "-sm" in Path(name).name else 0.01 if "no-limited-lookahead" in Path(name).name else 0.025

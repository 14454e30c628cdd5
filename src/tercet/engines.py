"""Loading for inference: on the int8 kernels where they apply, and otherwise through torch, imported lazily."""

import functools
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tercet.errors import ModelError, SettingError
from tercet.inference.devices import is_gpu_possible, is_torch_installed, require_torch
from tercet.inference.encoder import SentenceEncoder, has_mean_pooling
from tercet.inference.fast_tokenizer import load_fast_tokenizer
from tercet.inference.hub import find_model_directory
from tercet.inference.int8.architectures import Architecture, parse_architecture
from tercet.inference.int8.bert import Int8SentenceEncoder
from tercet.inference.int8.cache import load_converted
from tercet.inference.int8.convert import build_calibration_tokens, convert_network
from tercet.inference.int8.engine import Int8Engine
from tercet.inference.int8.network import Int8Network
from tercet.inference.int8.program import load_kernels
from tercet.inference.model import CausalModel, TextModel, require_eos_token
from tercet.inference.protocols import Engine
from tercet.inference.tokenizer import LANGUAGE_SAMPLES, Tokenizer, measure_preserved_fraction
from tercet.inference.weights import Weights, has_weights
from tercet.lm.names import PRECISIONS
from tercet.storage import PathLike

if TYPE_CHECKING:
    from tercet.lm.model import LanguageModel


def resolve_device(device: str = "auto") -> str:
    """Return the torch name of `device`, such as "cpu" or "cuda:0"."""
    if device == "cpu" or (device == "auto" and not is_gpu_possible()):
        return "cpu"
    require_torch(f"--device {device}")
    from tercet.lm.devices import select_device

    return str(select_device(device))


def load_causal_model(
    name: PathLike,
    device: str = "auto",
    precision: str = "auto",
    flag: str = "--base",
    is_checked: bool = False,
    tokenizer: Tokenizer | None = None,
) -> CausalModel:
    """Load a model by its directory or hub name. `flag` is the option that errors name.

    `is_checked` validates a third-party model. Pass `tokenizer` if the model's tokenizer is already loaded.
    """
    _check_precision(precision)
    device = resolve_device(device)
    is_int8 = device == "cpu" and precision != "float32"
    if is_int8 and (source := _find_int8_source(name, flag, is_causal=True)):
        weights, architecture = source
        tokenizer = tokenizer or load_tokenizer(name, flag)
        # `load_checked_model` repairs a tokenizer that loses text. The logits of these architectures need no check.
        if not is_checked or measure_preserved_fraction(tokenizer, LANGUAGE_SAMPLES) == 1:
            bos_tokens = tokenizer.get_bos_tokens() if is_checked else []
            return _create_int8_model(str(name), weights, architecture, tokenizer, bos_tokens)
    require_torch("--precision float32" if precision == "float32" else f"The model '{name}'")
    from tercet.lm.checks import load_checked_model
    from tercet.lm.devices import select_device
    from tercet.lm.model import LanguageModel

    if is_checked:
        return wrap_model(load_checked_model(name, select_device(device), flag), precision)
    source_tokenizer = getattr(tokenizer, "source", None)
    return wrap_model(LanguageModel.load_pretrained(name, select_device(device), flag, source_tokenizer), precision)


def load_tokenizer(name: PathLike, flag: str = "--base") -> Tokenizer:
    """Load a model's tokenizer, without transformers if possible."""
    if tokenizer := load_fast_tokenizer(find_model_directory(name, flag)):
        return tokenizer
    require_torch(f"The tokenizer of '{name}'")
    from transformers import AutoTokenizer

    from tercet.lm.pretrained import load_pretrained

    return wrap_tokenizer(load_pretrained(AutoTokenizer, name, flag))


def load_sentence_encoder(name: PathLike, device: str = "auto") -> SentenceEncoder:
    """Load a sentence-transformers model, or a plain transformer with mean pooling."""
    device = resolve_device(device)
    if device == "cpu" and (encoder := _load_int8_encoder(name)):
        return encoder
    require_torch(f"The encoder '{name}'")
    from tercet.lm.custom_encoder import load_stored_encoder
    from tercet.lm.devices import select_device

    return load_stored_encoder(name, select_device(device))


def prepare_int8_cache(directory: PathLike) -> None:
    """Convert the causal model or encoder in `directory` and compile the kernels, so that its first use is fast.

    Do nothing if the kernels do not implement it.
    """
    if _find_int8_source(directory, "its path,", is_causal=True):
        _ = load_causal_model(directory, "cpu").engine
    elif not _load_int8_encoder(directory):
        return
    load_kernels()


def wrap_tokenizer(tokenizer: Any) -> Tokenizer:
    """Return a transformers tokenizer as a `Tokenizer`, and a `Tokenizer` as it is."""
    if isinstance(tokenizer, Tokenizer):
        return tokenizer
    from tercet.lm.tokenizer import TransformersTokenizer

    return TransformersTokenizer(tokenizer)


def wrap_model(model: TextModel, precision: str = "auto") -> CausalModel:
    """Return a torch `LanguageModel` as a `CausalModel`, and a `CausalModel` as it is."""
    _check_precision(precision)
    if isinstance(model, CausalModel):
        return model
    from tercet.lm.model import LanguageModel

    assert isinstance(model, LanguageModel)
    return CausalModel(
        model.name,
        wrap_tokenizer(model.tokenizer),
        model.context_length,
        model.vocabulary_size,
        model.output_weight.shape[1],
        getattr(model.network.config, "num_hidden_layers", 0),
        model.start_token,
        lambda: create_engine(model, precision),
        str(model.device),
        model,
    )


def create_engine(model: "LanguageModel", precision: str = "auto") -> Engine:
    """Return an engine for a model in memory. An int8 engine holds a copy of the model's current weights."""
    from tercet.lm.torch_engine import TorchEngine
    from tercet.lm.weights import TorchWeights

    _check_precision(precision)
    if precision != "float32" and model.device.type == "cpu":
        weights = TorchWeights(model.network)
        if architecture := parse_architecture(weights.config):
            return Int8Engine(convert_network(weights, architecture, build_calibration_tokens(model)))
    if precision == "int8":
        raise SettingError(
            "--precision int8 requires a CPU, and a GPT-2, Llama, Qwen2 or Qwen3 model with standard attention. "
            "Use auto.",
            "precision",
        )
    return TorchEngine(model)


def _check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise SettingError(f"--precision must be auto, int8 or float32, not {precision!r}.", "precision")


def _find_int8_source(name: PathLike, flag: str, is_causal: bool) -> tuple[Weights, Architecture] | None:
    """Return None if only transformers can load `name`. It also reports a failure, if it is installed."""
    with suppress(*[ModelError] * is_torch_installed()):
        if has_weights(directory := find_model_directory(name, flag)):
            weights = Weights(directory)
            if architecture := parse_architecture(weights.config, is_causal):
                _ = weights.identity, weights.tensors  # so that a lazy engine is unaffected by replacing the directory
                return weights, architecture
    return None


def _create_int8_model(
    name: str, weights: Weights, architecture: Architecture, tokenizer: Tokenizer, bos_tokens: list[int]
) -> CausalModel:
    def load_engine() -> Engine:
        tokens = build_calibration_tokens(model)
        convert_weights = functools.partial(convert_network, weights, architecture, tokens)
        return Int8Engine(load_converted(weights, tokens, Int8Network, convert_weights))

    start_token = (
        bos_tokens[0] if bos_tokens else weights.config.get("start_token_id", require_eos_token(tokenizer, name))
    )
    sizes = (
        architecture.context_length,
        architecture.vocabulary_size,
        architecture.hidden_size,
        architecture.layer_count,
    )
    model = CausalModel(name, tokenizer, *sizes, start_token, load_engine)
    return model


def _load_int8_encoder(name: PathLike) -> Int8SentenceEncoder | None:
    source = _find_int8_source(name, "--encoder", is_causal=False)
    if not source or not has_mean_pooling(source[0].directory):
        return None
    encoder = Int8SentenceEncoder(*source, load_tokenizer(name, "--encoder"))
    return encoder if encoder.network.is_accurate else None

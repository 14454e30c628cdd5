"""Loading a default base model, with a fallback if it cannot be downloaded, and fitting a large one into memory."""

from collections.abc import Sequence

from tercet.errors import ModelError
from tercet.lm.model import LanguageModel
from tercet.lm.names import ENGLISH_DECODER, MULTILINGUAL_BASE
from tercet.progress import logger
from tercet.storage.migrations import FORMAT_7_DECODER
from tercet.text.unicode import is_english
from tercet.training.bases import BaseModel, choose_base, load_base
from tercet.training.distributed import DistributedContext
from tercet.training.run import TrainingRun

# Of a model's layers, on a CPU. A trained parameter takes 20 bytes, with its gradient, optimizer state and best value.
_MAX_FULLY_TRAINED_PARAMETERS, _MAX_PARTLY_TRAINED_PARAMETERS = 400_000_000, 130_000_000


def load_preferred_base(
    name: str, english_base: str, texts: Sequence[str], distributed: DistributedContext, flag: str = "--base"
) -> BaseModel:
    """If `name` is `english_base` or cannot be downloaded, use that or, for another script, a new model."""
    if name != english_base:
        logger.info(f"Starting from {name}.")
        try:
            base, failure = load_base(name, texts, distributed.device, flag), ""
        except ModelError as error:
            failure = str(error)
        if not (failure := max(distributed.all_gather(failure))):  # every rank must use the same base
            return base
        logger.warning(f"{failure}\nContinuing without it.")
    return load_base(choose_base(None, english_base, texts), texts, distributed.device, flag)


def load_decoder_base(run: TrainingRun, requested: str | None, texts: Sequence[str], flag: str) -> BaseModel:
    """Load the base of a concept decoder or of its token baseline. A resumed `run` gets the one it started from."""
    if run.has_legacy_checkpoint:
        return load_base(choose_base(requested, FORMAT_7_DECODER, texts), texts, run.device, flag)
    if name := run.choices.get("base", requested):
        base = load_base(name, texts, run.device, flag)
    else:
        name = ENGLISH_DECODER if is_english(texts) else MULTILINGUAL_BASE
        base = load_preferred_base(name, ENGLISH_DECODER, texts, run.distributed, flag)
    run.record_choices({"base": base.name})
    return base


def freeze_lower_layers(run: TrainingRun, model: LanguageModel) -> None:
    """On a CPU, train only the top layers of a `model` as large as Qwen3-0.6B. A resumed `run` keeps its choice."""
    layer_size = sum(parameter.numel() for parameter in model.blocks[0].parameters())
    is_large = run.device.type == "cpu" and layer_size * len(model.blocks) > _MAX_FULLY_TRAINED_PARAMETERS
    if is_large and not run.is_resumed:
        run.record_choices({"trained_layers": max(1, _MAX_PARTLY_TRAINED_PARAMETERS // layer_size)})
    for block in model.blocks[: -run.choices.get("trained_layers", len(model.blocks))]:
        block.requires_grad_(False)

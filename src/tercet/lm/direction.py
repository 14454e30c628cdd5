"""Loading of a chat model's direction that shares its base, and that transformers cannot load by itself."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tercet.errors import ModelError
from tercet.inference.weights import Weights
from tercet.lm.pretrained import load_pretrained
from tercet.storage import PathLike
from tercet.storage.hub import report_load_errors


def load_direction_network(directory: PathLike, config: Any, flag: str) -> Any:
    """Return the float32 network of `directory`, with its updates merged."""
    state = {name: torch.from_numpy(tensor.merge_update()) for name, tensor in Weights(directory).tensors.items()}
    with report_load_errors(directory, flag):
        network, report = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
            None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    if missing_names := report["missing_keys"]:
        raise ModelError(f"{directory} has no tensor {min(missing_names)}. Copy the complete chat model again.")
    network.name_or_path = network.config.name_or_path = str(directory)
    if Path(directory, "generation_config.json").is_file():
        network.generation_config = load_pretrained(transformers.GenerationConfig, directory, flag)
    return network

"""Device selection, and the inference batch size for each device."""

import torch

from tercet.errors import SettingError


def select_device(name: str = "auto") -> torch.device:
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    available_types = [device_type for device_type, count in counts.items() if count]
    name = available_types[0] if name == "auto" else name
    device_type, _, index = name.partition(":")
    if (index and not index.isdecimal()) or int(index or 0) >= counts.get(device_type, 0):
        raise SettingError(
            f"--device {name} is not available. This machine has: {', '.join(available_types)}.", "device"
        )
    if device_type == "cuda":  # cuDNN's attention is planned anew for each shape, and text batches rarely repeat one
        torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def get_max_batch_tokens(device: torch.device) -> int:
    """Return the size of a batch without gradients that saturates a GPU, or that fits in a CPU's caches."""
    return 16_384 if device.type == "cuda" else 2048

"""Detection of a GPU without importing torch, which takes seconds."""

import importlib.util
import os
import platform
import sys
from pathlib import Path

from tercet.errors import DependencyError

# Of CUDA, ROCm, WSL and Jetson. CUDA may create its device files on first use, but its driver is already listed.
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/kfd", "/dev/dxg", "/dev/nvmap")


def is_torch_installed() -> bool:
    return all(sys.modules.get(name) or importlib.util.find_spec(name) for name in ("torch", "transformers"))


def require_torch(job: str) -> None:
    """Raise `DependencyError` in an install without torch. `job` is the subject of its message."""
    if not is_torch_installed():
        raise DependencyError("torch", job)


def is_gpu_possible() -> bool:
    """Return false if torch certainly finds no GPU."""
    if not is_torch_installed():
        return False
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    if sys.platform == "win32":
        system_directory = Path(os.environ["SYSTEMROOT"], "System32")
        return any(any(system_directory.glob(pattern)) for pattern in ("nvcuda.dll", "amdhip64*.dll"))
    return any(Path(name).exists() for name in _GPU_DEVICE_FILES)

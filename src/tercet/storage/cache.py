"""The location of the user's cache."""

import os
from pathlib import Path


def get_cache_root() -> Path:
    if directory := os.environ.get("TERCET_CACHE"):
        return Path(directory)
    import platformdirs

    return platformdirs.user_cache_path("tercet")

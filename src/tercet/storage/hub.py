"""Names on the model hub: telling them from local paths, and downloading their files."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import xxhash

from tercet.errors import DependencyError, ModelError, is_out_of_memory, report_missing_dependency
from tercet.storage.cache import get_cache_root
from tercet.storage.files import PathLike
from tercet.storage.manifest import MANIFEST_FILE

_HUB_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_SNAPSHOT_LIFETIME_SECONDS = 24 * 3600  # until the hub is asked for a newer revision
_HUB_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_ENDPOINT")


class _Snapshot(msgspec.Struct):
    directory: str
    files: list[str]


def limit_hub_timeout() -> None:
    """Opening a connection raises `OverflowError` if the timeout exceeds epoll's limit of 2³¹ milliseconds."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 2_000_000)


def is_hub_name(name: PathLike) -> bool:
    """Return whether `name` is a string of the form OWNER/NAME, and OWNER is not a local path."""
    return isinstance(name, str) and bool(_HUB_NAME.fullmatch(name)) and not os.path.lexists(name.partition("/")[0])


def is_downloaded(name: str) -> bool:
    """Return whether `name` is known to be on the model hub, without a request. A relative path has the same syntax."""
    if not _HUB_NAME.fullmatch(name) or Path(name).exists():
        return False
    import huggingface_hub

    with suppress(ValueError):  # the hub rejects some names that `_HUB_NAME` matches
        return isinstance(huggingface_hub.try_to_load_from_cache(name, "config.json"), str)
    return False


def resolve_model(name: PathLike, is_required: bool = False) -> PathLike:
    """If `name` is a Tercet model on the hub, download it and return its directory. Otherwise return `name`.

    With `is_required`, raise `ModelError` for any other model on the hub.
    """
    if not is_hub_name(name):
        return name
    try:
        # Every other kind of model has a config, so that the result is cached for those too.
        if (download_snapshot(name, [MANIFEST_FILE, "config.json"], "its path,") / MANIFEST_FILE).is_file():
            return str(download_snapshot(name, ["**/*", "*"], "its path,"))
    except ModelError as error:
        raise ModelError(f"{name} does not exist locally, so it is read as a name on the model hub. {error}") from None
    if is_required:
        raise ModelError(f"{name} on the model hub has no {MANIFEST_FILE}. Pass a model that Tercet trained.")
    return name


def check_model_name(name: PathLike) -> None:
    """Reject a missing local path, which the hub's client would send as the name of a model."""
    if not is_hub_name(name) and not os.path.exists(name):  # noqa: PTH110 (a name may be overlong)
        raise ModelError(f"{name} does not exist. Pass a model's directory, or its name on the hub as OWNER/NAME.")


@contextmanager
def report_load_errors(name: PathLike, flag: str) -> Iterator[None]:
    """Convert a failure to load `name` to `ModelError`. `flag` is the option that accepts a local directory instead."""
    try:
        yield
    except Exception as error:  # the hub, its HTTP client and the file readers have no common exception class
        if is_out_of_memory(error) or isinstance(error, DependencyError):
            raise
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        remedy = (
            "Check that this is the model's own directory, and that it is complete."
            if Path(name).is_dir()
            else f"Check its name. If the model hub cannot be reached, run `hf download {name} --local-dir DIRECTORY` "
            f"on a machine that can reach it, copy the directory here, and pass {flag} DIRECTORY."
        )
        raise ModelError(f"The model '{name}' is needed and could not be loaded: {reason}\n{remedy}") from None


def download_snapshot(name: PathLike, patterns: Sequence[str], flag: str) -> Path:
    """Download the files of the hub's model `name` that match `patterns`, and return their directory.

    A download is reused for a day without a request, since importing the hub's client alone takes longer than a reply.
    """
    key = msgspec.json.encode([ascii(value) for value in (str(name), *patterns, *map(os.environ.get, _HUB_VARIABLES))])
    record_file = get_cache_root() / "hub" / xxhash.xxh3_128_hexdigest(key)
    with suppress(OSError, ValueError, msgspec.DecodeError):
        snapshot = msgspec.json.decode(record_file.read_bytes(), type=_Snapshot)
        is_recent = abs(time.time() - record_file.stat().st_mtime) < _SNAPSHOT_LIFETIME_SECONDS
        if is_recent and snapshot.files and all(Path(file).is_file() for file in snapshot.files):
            return Path(snapshot.directory)
    with report_load_errors(name, flag), report_missing_dependency():
        limit_hub_timeout()
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        disable_progress_bars()
        directory = Path(snapshot_download(str(name), allow_patterns=list(patterns))).absolute()
    with suppress(OSError, UnicodeError):  # an unwritable cache only makes the next load slower
        files = sorted({str(file) for pattern in patterns for file in directory.glob(pattern) if file.is_file()})
        record_file.parent.mkdir(0o700, parents=True, exist_ok=True)
        record_file.write_bytes(msgspec.json.encode(_Snapshot(str(directory), files)))
    return directory

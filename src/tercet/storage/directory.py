"""Verifying, locking and atomically replacing a model directory."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from tercet.errors import ModelError
from tercet.parallel import get_worker_count, iter_parallel_results
from tercet.storage.checksums import compute_file_checksum, is_checksum_match
from tercet.storage.files import PathLike, report_disk_full, write_file_atomically
from tercet.storage.manifest import (
    CARD_FILE,
    IGNORE_FILE,
    MANIFEST_FILE,
    MEMORY_DIRECTORY,
    MODEL_FORMAT,
    PRIVATE_FILE,
    Manifest,
)
from tercet.storage.migrations import is_unverified_config
from tercet.storage.model_card import write_model_card
from tercet.storage.private_settings import redact_settings, restore_settings

_EDITABLE_FILES = ("generation_config.json", "tokenizer_config.json")


def is_model(directory: PathLike) -> bool:
    _recover_interrupted_save(Path(directory).resolve())
    return Path(directory, MANIFEST_FILE).is_file()


def read_manifest(directory: PathLike, kind: str | None = None) -> Manifest:
    """Return the manifest, with its private settings. With `kind`, also verify that the model is complete."""
    manifest = _parse_manifest(directory)
    checksums = manifest.checks or {}
    if checksums and checksums.get(MANIFEST_FILE) != manifest.compute_checksum():
        raise ModelError(f"{Path(directory, MANIFEST_FILE)} was edited, and no longer describes the model. Restore it.")
    manifest = restore_settings(Path(directory), manifest)
    if kind is None:
        return manifest
    if manifest.kind != kind:
        raise ModelError(
            f"{directory} holds a {manifest.display_kind} model, but a {Manifest(kind).display_kind} model is required."
        )

    def verify_file(name: str) -> None:
        file = Path(directory, name)
        is_editable = name.endswith(_EDITABLE_FILES) or is_unverified_config(manifest, name)
        if not file.is_file() or (not is_editable and file.stat().st_size != manifest.files[name]):
            raise ModelError(f"{file} is missing or corrupt. Copy the complete model directory again.")
        if name in checksums and not is_editable and not is_checksum_match(manifest, file, checksums[name]):
            raise ModelError(f"{file} was edited or is corrupt. Copy the complete model directory again.")

    names = sorted(manifest.required_files, key=lambda name: -manifest.files[name])  # so that large files overlap
    if IGNORE_FILE in manifest.files and not Path(directory, MEMORY_DIRECTORY).exists():  # an upload omits it
        names = [name for name in names if not name.startswith(f"{MEMORY_DIRECTORY}/")]
    for _ in iter_parallel_results(verify_file, names, get_worker_count()):
        pass
    return manifest


def check_destination(directory: PathLike, force: bool) -> None:
    """Raise `ModelError` if a model must not or cannot be saved in `directory`. Call it before any long work."""
    path = Path(directory).resolve()
    if is_model(path):
        _parse_manifest(directory)
        if not force:
            raise ModelError(
                f"{directory} already holds a model. Pass --force to replace it, or choose another directory."
            )
    elif path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise ModelError(
            f"{directory} exists and is not a Tercet model, so it is never replaced. Choose another directory."
        )
    if path in (Path.cwd(), *Path.cwd().parents):
        raise ModelError(f"{directory} holds the current directory, which a save would replace. Run from outside it.")
    parent = next(parent for parent in path.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise ModelError(f"Cannot write {directory}: {parent} is not a writable directory. Choose another path.")


@contextmanager
def lock_directory(directory: PathLike) -> Iterator[None]:
    """Hold a reentrant, exclusive write lock. The operating system releases it if the process is killed."""
    import filelock

    lock_file = _get_sibling_path(Path(directory).resolve(), "lock")
    lock = filelock.FileLock(lock_file, blocking=False, is_singleton=True)
    try:
        with report_disk_full(f"{directory} cannot be written"):
            lock_file.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except filelock.Timeout:
        raise ModelError(
            f"Another run is writing {directory}. Wait for it to end, or choose another directory."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                lock_file.unlink()
        lock.release()


@contextmanager
def write_directory_atomically(directory: PathLike, manifest: Manifest, force: bool = False) -> Iterator[Path]:
    """Yield an empty staging directory, which replaces `directory` only if the block raises no exception."""
    check_destination(directory, force)
    path = Path(directory).resolve()
    staging_path, backup_path = _get_sibling_path(path, "saving"), _get_sibling_path(path, "replaced")
    with lock_directory(directory), report_disk_full(f"The model could not be saved, and {directory} is unchanged"):
        check_destination(directory, force)
        shutil.rmtree(staging_path, ignore_errors=True)  # left by a killed process
        try:
            staging_path.mkdir()
            yield staging_path
            _redact_nested_manifests(staging_path)
            write_model_card(staging_path, manifest)
            _write_manifest(staging_path, redact_settings(staging_path, manifest))
            if is_model(path):
                _copy_user_files(path, staging_path)
            shutil.rmtree(backup_path, ignore_errors=True)
            if path.exists():
                _move_old_model(path, backup_path)
            staging_path.rename(path)
            shutil.rmtree(backup_path, ignore_errors=True)
        finally:
            shutil.rmtree(staging_path, ignore_errors=True)


def add_optional_file(directory: PathLike, name: str, content: bytes, results: Mapping[str, Any]) -> None:
    """Add a file that loading does not require, and `results`, to a saved model. It stays valid at every step."""
    with lock_directory(directory):
        read_manifest(directory)  # rejects an edited manifest, whose checksum would be renewed below
        manifest, file = _parse_manifest(directory), Path(directory, name)
        if file.exists() and name not in manifest.files:  # the user's own
            file.rename(_find_unused_path(file))
        manifest.results |= results
        manifest.files |= {name: len(content)}
        manifest.checks = (manifest.checks or {}) | {MANIFEST_FILE: manifest.compute_checksum()}
        with write_file_atomically(Path(directory, MANIFEST_FILE), force=True) as stream:
            stream.write(_encode_manifest(manifest))
            stream.flush()
            os.fsync(stream.fileno())
        with write_file_atomically(file, force=True) as stream:
            stream.write(content)


def _parse_manifest(directory: PathLike) -> Manifest:
    if not is_model(directory):
        problem = f"has no {MANIFEST_FILE}" if Path(directory).exists() else "does not exist"
        raise ModelError(f"{directory} {problem}. Pass a directory that a Tercet training command wrote.")
    try:
        manifest = msgspec.json.decode(Path(directory, MANIFEST_FILE).read_bytes(), type=Manifest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ModelError(f"{Path(directory, MANIFEST_FILE)} is corrupt ({error}). Restore it or train again.") from None
    if manifest.format > MODEL_FORMAT:
        raise ModelError(
            f"{directory} has format {manifest.format}; this version reads up to {MODEL_FORMAT}. Upgrade Tercet."
        )
    for name in manifest.files:  # a downloaded manifest is untrusted, and training copies the files that it lists
        if (path := PureWindowsPath(name)).anchor or ".." in path.parts:  # which parses both kinds of separator
            raise ModelError(f"{Path(directory, MANIFEST_FILE)} lists {name!r}, outside its directory. Restore it.")
    return manifest


def _move_old_model(path: Path, backup_path: Path) -> None:
    try:
        path.rename(backup_path)
    except PermissionError as error:
        raise ModelError(
            f"{path} cannot be replaced, and is unchanged: {error.strerror}. "
            "Close any program that has a file in it open, or choose another directory."
        ) from None


def _redact_nested_manifests(directory: Path) -> None:
    """Redact the manifest of a copied space, which holds its private settings if an earlier version saved it."""
    for file in directory.glob(f"*/{MANIFEST_FILE}"):
        if not file.with_name(PRIVATE_FILE).exists():
            manifest = read_manifest(file.parent)
            if (redacted := redact_settings(file.parent, manifest)) is not manifest:
                file.write_bytes(_encode_manifest(redacted))


def _write_manifest(directory: Path, manifest: Manifest) -> None:
    """Record the size and checksum of each file, and flush all files to disk."""
    names = _list_relative_paths(directory)
    manifest = msgspec.structs.replace(manifest, files={name: (directory / name).stat().st_size for name in names})
    # The checksum of the private settings could confirm a guessed name.
    checksums = {
        name: compute_file_checksum(manifest, directory / name) for name in names if Path(name).name != PRIVATE_FILE
    }
    manifest.checks = checksums | {MANIFEST_FILE: manifest.compute_checksum()}
    (directory / MANIFEST_FILE).write_bytes(_encode_manifest(manifest))
    for name in [*names, MANIFEST_FILE]:
        with (directory / name).open("r+b") as stream:
            os.fsync(stream.fileno())


def _encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def _find_unused_path(path: Path) -> Path:
    while path.exists():
        path = path.with_name(path.name + ".old")
    return path


def _list_relative_paths(directory: Path) -> list[str]:
    files = (path for path in directory.rglob("*") if path.is_file() or path.is_symlink())
    return sorted(path.relative_to(directory).as_posix() for path in files)


def _copy_user_files(source: Path, destination: Path) -> None:
    """Copy the files that the manifest of `source` does not list, and a card or ignore file that was edited."""
    manifest = _parse_manifest(source)
    for name in _list_relative_paths(source):
        checksum = (manifest.checks or {}).get(name) if name in (CARD_FILE, IGNORE_FILE) else None
        is_edited = checksum is not None and not is_checksum_match(manifest, source / name, checksum)
        if is_edited or name not in (*manifest.files, MANIFEST_FILE):
            target = _find_unused_path(destination / name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source / name, target, follow_symlinks=False)


def _get_sibling_path(path: Path, suffix: str) -> Path:
    return path.parent / f".{path.name}.{suffix}"


def _recover_interrupted_save(path: Path) -> None:
    """A save takes two renames. After a crash between them, the backup is complete and is restored."""
    if not path.exists() and (backup_path := _get_sibling_path(path, "replaced")).is_dir():
        with lock_directory(path):
            if not path.exists():
                backup_path.rename(path)

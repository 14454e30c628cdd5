"""Model directories: their manifest, atomic writes, and migrations from older formats."""

from tercet.storage.directory import (
    add_optional_file,
    check_destination,
    is_model,
    lock_directory,
    read_manifest,
    write_directory_atomically,
)
from tercet.storage.files import PathLike, check_output_file, is_stream, report_disk_full, write_file_atomically
from tercet.storage.manifest import LOSS_PLOT_FILE, MANIFEST_FILE, METRICS_FILE, REPORT_FILE, Manifest

__all__ = [
    "LOSS_PLOT_FILE",
    "MANIFEST_FILE",
    "METRICS_FILE",
    "REPORT_FILE",
    "Manifest",
    "PathLike",
    "add_optional_file",
    "check_destination",
    "check_output_file",
    "is_model",
    "is_stream",
    "lock_directory",
    "read_manifest",
    "report_disk_full",
    "write_directory_atomically",
    "write_file_atomically",
]

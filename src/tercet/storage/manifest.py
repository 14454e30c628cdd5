"""The schema of `tercet.json`."""

import zlib
from pathlib import Path
from typing import Any, Self

import msgspec

MANIFEST_FILE, METRICS_FILE, LOSS_PLOT_FILE = "tercet.json", "metrics.jsonl", "loss.png"
REPORT_FILE, PRIVATE_FILE, MEMORY_DIRECTORY = "report.html", "tercet.private.json", "memory"
CARD_FILE, IGNORE_FILE = "README.md", ".gitignore"
_OPTIONAL_FILES = (METRICS_FILE, LOSS_PLOT_FILE, REPORT_FILE, CARD_FILE, IGNORE_FILE, PRIVATE_FILE)
MODEL_FORMAT = 8
BASELINE_KIND = "rival"  # as stored
REASONING_KIND = "reasoning"
EXPORT_KIND = "transformers"  # of the directory that `chat export --format transformers` writes


class Manifest(msgspec.Struct):
    """Identities and fingerprints hash these fields as stored, so a migration never modifies them."""

    kind: str
    format: int = MODEL_FORMAT
    settings: dict[str, Any] = {}
    data: dict[str, Any] = {}
    results: dict[str, Any] = {}
    files: dict[str, int] = {}  # size in bytes by relative path; any other file in the directory belongs to the user
    checks: dict[str, int] | msgspec.UnsetType = msgspec.UNSET  # by file; for this file, `compute_checksum`

    @property
    def display_kind(self) -> str:
        return "baseline" if self.kind == BASELINE_KIND else self.kind

    @property
    def required_files(self) -> list[str]:
        return [name for name in self.files if Path(name).name not in _OPTIONAL_FILES]

    def replace_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy with these `settings` replaced, and its own checksum updated if it has one."""
        manifest = msgspec.structs.replace(self, settings=self.settings | settings)
        if self.checks:
            manifest.checks = self.checks | {MANIFEST_FILE: manifest.compute_checksum()}
        return manifest

    def compute_checksum(self) -> int:
        fields = [self.kind, self.settings, self.data, self.results, self.files]
        return zlib.crc32(msgspec.json.encode(msgspec.json.decode(msgspec.json.encode(fields)), order="sorted"))

"""The fingerprint of a run's data and settings. `--resume` requires it to match the stored one."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from tercet.storage.migrations import migrate_hashed_document, migrate_hashed_settings

_UNHASHED_SETTINGS = ("minutes", "resume", "device", "checkpoint_minutes", "tracker", "fsdp", "precision")
_PLACEHOLDER = b"\0"  # never occurs in JSON


class FingerprintHasher:
    """Computes the SHA-256 of the JSON `[kind, settings, documents]`, or `[kind, settings, [documents, *inputs]]`.

    The documents are streamed. A `suffix` follows the digest, so that a run that was stored without one still matches.
    """

    def __init__(self, kind: str, settings: Mapping[str, Any], inputs: Sequence[object] = (), suffix: str = "") -> None:
        hashed_settings = {name: value for name, value in settings.items() if name not in _UNHASHED_SETTINGS}
        documents = [msgspec.Raw(_PLACEHOLDER)]
        content = [kind, migrate_hashed_settings(hashed_settings), [documents, *inputs] if inputs else documents]
        head, self._tail = msgspec.json.encode(content).split(_PLACEHOLDER)
        self._digest, self._separator, self._suffix = hashlib.sha256(head), b"", suffix
        self._kind = kind

    def add_document(self, encoded_document: bytes) -> None:
        self._digest.update(self._separator + migrate_hashed_document(self._kind, encoded_document))
        self._separator = b","

    def finish_fingerprint(self) -> str:
        """Return the fingerprint. Call once, after the last document."""
        self._digest.update(self._tail)
        return self._digest.hexdigest() + (f"-{self._suffix}" if self._suffix else "")

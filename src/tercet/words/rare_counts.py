"""The counts of tokens outside the vocabulary, which further training adds to.

Rare tokens include passwords and phone numbers, and an unkeyed hash of those can be reversed by enumeration. So a model
holds a keyed hash of each, and the key stays in the user's cache directory: a copy of the model reveals none of them.
"""

import contextlib
import hashlib
import os
import secrets
from collections.abc import Iterable

import numpy as np

from tercet.progress import logger
from tercet.storage.cache import get_cache_root
from tercet.words.encoding import TokenCounts

_KEY_FILE, _KEY_BYTES = "rare-words.key", 32
_PROCESS_KEY = secrets.token_bytes(_KEY_BYTES)  # if the cache directory is not writable
_BATCH_TOKENS = 1 << 20


class RareCounter:
    """Adds a corpus's counts to a model's `table`, whose rows are a hash and a count, in order of hash."""

    def __init__(self, token_counts: TokenCounts, table: np.ndarray | None) -> None:
        key, ids = _load_key(), np.arange(len(token_counts.counts))
        batches = np.split(ids, range(_BATCH_TOKENS, len(ids), _BATCH_TOKENS))
        self.hashes = np.concatenate([_hash_tokens(token_counts.decode_ids(batch), key) for batch in batches])
        [key_id] = _hash_tokens([""], key)  # no token is empty, so this row identifies the key
        if table is not None and len(table) and key_id not in table[:, 0]:
            logger.warning(
                f"The model's rare words restart their counts: {get_cache_root() / _KEY_FILE} is not the key "
                "that it was trained with. To keep the counts across machines, copy that file or share TERCET_CACHE."
            )
            table = None
        self.table = table if table is not None and len(table) else np.array([[key_id, 0]], np.uint64)
        rows = np.minimum(np.searchsorted(self.table[:, 0], self.hashes), len(self.table) - 1)
        is_stored = self.table[rows, 0] == self.hashes
        self.matched_rows = rows[is_stored]
        self.total_counts = token_counts.counts + np.where(is_stored, self.table[rows, 1].astype(np.int64), 0)

    def build_table(self, is_omitted: np.ndarray) -> np.ndarray:
        """Return the new table. `is_omitted` marks, by token id, the tokens that are still outside the vocabulary."""
        new_rows = np.stack([self.hashes, self.total_counts.astype(np.uint64)], 1)[is_omitted]
        table = np.concatenate([np.delete(self.table, self.matched_rows, 0), new_rows])
        return table[np.argsort(table[:, 0])]


def _hash_tokens(tokens: Iterable[str], key: bytes) -> np.ndarray:
    copy_keyed_state, digests = hashlib.blake2s(key=key, digest_size=8).copy, bytearray()
    for token in tokens:
        state = copy_keyed_state()
        state.update(token.encode(errors="surrogatepass"))
        digests += state.digest()
    return np.frombuffer(digests, "<u8")


def _load_key() -> bytes:
    """Return the user's key, and create it on first use."""
    path = get_cache_root() / _KEY_FILE
    with contextlib.suppress(OSError):  # including that it exists
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(secrets.token_bytes(_KEY_BYTES))
    with contextlib.suppress(OSError):
        if len(key := path.read_bytes()) == _KEY_BYTES:
            return key
    return _PROCESS_KEY

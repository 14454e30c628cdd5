"""Assigns each request a namespace of the KV cache, since a response time reveals how much of a prompt was cached.

A request shares a namespace only with those from the same address that either have its `cache_salt`, as in vLLM, or
form the conversation that it continues. The latter requires every earlier turn and the server's latest reply, and only
one request can continue that reply. A client therefore cannot test guesses at a prefix of another's conversation.
"""

import functools
import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from tercet.inference.kv_pool import create_cache_namespace
from tercet.serve.generation import ReplyJob
from tercet.serve.worker import Job

_MAX_CONVERSATIONS = 4096


@dataclass
class _Continuation:
    """Shared by all choices of one response, so that continuing one of them invalidates the others."""

    namespace: int
    is_claimed: bool = False


class CacheIsolation:
    """Stores digests of conversations, and no text."""

    def __init__(self) -> None:
        self._continuations: dict[int, _Continuation] = {}  # by digest; the oldest first
        self._lock = threading.Lock()  # the worker thread records the replies

    def assign_namespace(self, jobs: Sequence[Job], address: str, cache_salt: str) -> None:
        """Set `cache_namespace` on the `jobs` of one request from the client at `address`."""
        if cache_salt:
            namespace = _compute_digest([address, cache_salt])
        elif reply_jobs := [job for job in jobs if isinstance(job, ReplyJob)]:
            history = [address, reply_jobs[0].served_model.name, *reply_jobs[0].texts]
            continuation = _Continuation(namespace := self._claim_namespace(history[:-1]))
            for reply_job in reply_jobs:
                reply_job.on_completion = functools.partial(self._record_reply, history, continuation)
        else:
            namespace = create_cache_namespace()
        for job in jobs:
            job.cache_namespace = namespace

    def _claim_namespace(self, history: Sequence[str]) -> int:
        """Return the namespace of the response that ended `history`, or a new one if there is no unclaimed one."""
        with self._lock:
            continuation = self._continuations.pop(_compute_digest(history), None)
            if continuation is None or continuation.is_claimed:
                return create_cache_namespace()
            continuation.is_claimed = True
            return continuation.namespace

    def _record_reply(self, history: Sequence[str], continuation: _Continuation, reply: str) -> None:
        with self._lock:
            self._continuations[_compute_digest([*history, reply])] = continuation
            if len(self._continuations) > _MAX_CONVERSATIONS:
                del self._continuations[next(iter(self._continuations))]


def _compute_digest(texts: Sequence[str]) -> int:
    content = msgspec.json.encode([text.strip() for text in texts])
    return int.from_bytes(hashlib.blake2b(content, digest_size=16).digest())

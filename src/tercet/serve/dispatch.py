"""Passes the jobs of a request to the worker thread, and their events back to the event loop."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse

from tercet.serve.errors import ApiError, to_api_error
from tercet.serve.static_files import HEADERS
from tercet.serve.worker import Job, Worker

type _EventQueue = asyncio.Queue[tuple[int, Any, bool]]  # the index of a job, its event, and whether that is its last


class StreamEncoder:
    """Encodes the events of jobs as server-sent events. By default each is sent unchanged."""

    def encode_event(self, job_index: int, event: Any) -> bytes:
        return encode_data(event)

    def encode_end(self) -> bytes:
        return b"data: [DONE]\n\n"

    def encode_error(self, error: ApiError) -> bytes:
        return encode_data(error.body)


def encode_data(value: Any) -> bytes:
    return b"data: " + msgspec.json.encode(value) + b"\n\n"


class Dispatcher:
    def __init__(self, worker: Worker) -> None:
        self.worker, self._is_stopping = worker, False
        self._queues: set[_EventQueue] = set()  # of the requests in progress

    async def collect_results(self, request: Request, jobs: Sequence[Job]) -> list[Any]:
        """Return the last event of each job."""
        last_events = {index: event async for index, event in self._iter_events(request, jobs)}
        return [last_events[index] for index in range(len(jobs))]

    async def stream_events(self, request: Request, jobs: Sequence[Job], encoder: StreamEncoder) -> Response:
        """Return server-sent events. The first is awaited here, so that an early error still has its HTTP status."""
        events = self._iter_events(request, jobs)
        first_event = await anext(events)

        async def iter_messages() -> AsyncIterator[bytes]:
            try:
                yield encoder.encode_event(*first_event)
                async for event in events:
                    yield encoder.encode_event(*event)
                yield encoder.encode_end()
            except ClientDisconnect:
                return
            except Exception as error:
                yield encoder.encode_error(to_api_error(error))

        return StreamingResponse(iter_messages(), media_type="text/event-stream", headers=HEADERS)

    def abort_requests(self) -> None:
        """Fail the requests in progress, and all later ones, with status 503."""
        self._is_stopping = True
        for queue in self._queues:
            queue.put_nowait((0, _build_stopping_error(), True))

    async def _iter_events(self, request: Request, jobs: Sequence[Job]) -> AsyncIterator[tuple[int, Any]]:
        """Submit `jobs` and yield their events. An error, or a disconnect of the client, cancels them all."""
        event_loop = asyncio.get_running_loop()
        queue: _EventQueue = asyncio.Queue()

        def send_event(index: int, event: Any, is_last: bool) -> None:
            with contextlib.suppress(RuntimeError):  # the loop may close during the last step of a cancelled job
                event_loop.call_soon_threadsafe(queue.put_nowait, (index, event, is_last))

        def cancel_jobs() -> None:
            for job in jobs:
                job.is_finished = True

        async def watch_disconnect() -> None:
            await request.receive()  # after the body, the only message is the client's disconnect
            cancel_jobs()
            queue.put_nowait((0, ClientDisconnect(), True))

        if self._is_stopping:
            raise _build_stopping_error()
        for index, job in enumerate(jobs):
            job.send_event = functools.partial(send_event, index)
        self.worker.submit_jobs(jobs)
        self._queues.add(queue)
        watcher, unfinished_count = asyncio.create_task(watch_disconnect()), len(jobs)
        try:
            while unfinished_count:
                index, event, is_last = await queue.get()
                if isinstance(event, Exception):
                    raise event
                unfinished_count -= is_last
                yield index, event
        finally:
            self._queues.remove(queue)
            watcher.cancel()
            cancel_jobs()


def _build_stopping_error() -> ApiError:
    return ApiError("The server is stopping. Try again once it has restarted.", status=503, code="server_stopping")

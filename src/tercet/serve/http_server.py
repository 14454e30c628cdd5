"""uvicorn's server, with a shutdown that ends each request. uvicorn would cancel it, and log a traceback."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from tercet.progress import logger

_SHUTDOWN_TIMEOUT_SECONDS = 5  # for the requests in progress
_ABORT_TIMEOUT_SECONDS = 0.5  # for clients to receive the error
_POLL_SECONDS = 0.05


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, abort_requests: Callable[[], None]) -> None:
        config = uvicorn.Config(app, log_config=None, access_log=False, server_header=False, lifespan="off", ws="none")
        config.load()  # imports the HTTP protocol now, and not during the first request
        super().__init__(config)
        self._abort_requests = abort_requests

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Unlike the base class, do not raise SIGINT again after the shutdown."""
        if sig == signal.SIGINT:
            self.should_exit, self.force_exit = True, self.should_exit
        else:
            super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing = asyncio.create_task(super().shutdown(sockets))  # closes the listener and the idle connections
        tasks, deadline = self.server_state.tasks, time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        if tasks and not self.force_exit:
            logger.info(f"Waiting up to {_SHUTDOWN_TIMEOUT_SECONDS} s for requests in progress. Ctrl-C stops at once.")
        while tasks and not self.force_exit and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        self._abort_requests()
        await asyncio.wait([closing], timeout=_ABORT_TIMEOUT_SECONDS)
        for connection in list(self.server_state.connections):  # of clients that have stopped sending or reading
            connection.transport.abort()
        await asyncio.gather(closing, *tasks)

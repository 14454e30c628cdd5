"""Starting and stopping the server."""

import contextlib
import ipaddress
import os
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Self, Unpack

from tercet.errors import SettingError
from tercet.keywords.serve import ServeKeywords
from tercet.serve.access_control import AccessControl
from tercet.serve.app import Api
from tercet.serve.dispatch import Dispatcher
from tercet.serve.http_server import HttpServer
from tercet.serve.registry import ModelRegistry
from tercet.serve.settings import ServeSettings
from tercet.serve.worker import Worker
from tercet.storage import PathLike


class Server:
    """`run` serves until Ctrl-C. In a `with` block it serves in the background."""

    def __init__(self, models: Sequence[PathLike] | PathLike, **options: Unpack[ServeKeywords]) -> None:
        settings = ServeSettings.parse_keywords(options)
        api_key = settings.api_key or os.environ.get("TERCET_API_KEY")
        self.socket, is_loopback = _create_listener(settings, api_key)
        directories = [models] if isinstance(models, str | os.PathLike) else models
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self.socket)
            self.registry = _load_registry(directories, settings)
            on_failure.pop_all()
        address, port = self.socket.getsockname()[:2]
        address = "localhost" if ipaddress.ip_address(address).is_unspecified else address
        self.url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        self.worker = Worker(settings.queue)
        dispatcher = Dispatcher(self.worker)
        access_control = AccessControl(settings, api_key, is_loopback)
        self.token = access_control.token  # grants access to reports and sources
        self.page_url = f"{self.url}/?token={self.token}"
        app = Api(self.registry, dispatcher, access_control).app
        self._http_server = HttpServer(app, dispatcher.abort_requests)
        self._thread = threading.Thread(target=self.run, name="tercet-server", daemon=True)

    def run(self) -> None:
        try:
            with contextlib.suppress(KeyboardInterrupt):
                self._http_server.run([self.socket])
        finally:
            self.worker.stop_thread()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._http_server.should_exit = True
        self._thread.join()


def _load_registry(directories: Sequence[PathLike], settings: ServeSettings) -> ModelRegistry:
    """Load the models in a temporary thread. It is a daemon, so that Ctrl-C does not wait for it.

    OpenMP keeps a thread pool for each thread that has used it, and is far slower once those threads outnumber the
    cores. This way only the worker's pool remains.
    """
    future = Future[ModelRegistry]()

    def load_models() -> None:
        try:
            future.set_result(ModelRegistry(directories, settings.device, settings.aliases))
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=load_models, name="tercet-loader", daemon=True)
    thread.start()
    thread.join()
    return future.result()


def _create_listener(settings: ServeSettings, api_key: str | None) -> tuple[socket.socket, bool]:
    """Return the listening socket, and whether its address is a loopback address."""
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        is_loopback = ipaddress.ip_address(address[0]).is_loopback
        if not is_loopback and not api_key:
            raise SettingError(f"Other machines can reach --host {settings.host}. Set TERCET_API_KEY or --api-key.")
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        raise SettingError(
            f"Cannot listen on {settings.host}:{settings.port} ({error}). Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise each response waits 40 ms for an ACK
    return listener, is_loopback

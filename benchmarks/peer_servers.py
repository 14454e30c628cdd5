"""llama.cpp's and Ollama's servers, each on a free loopback port for the duration of a block."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

_START_TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class PeerServer:
    port: int

    def request_json(self, path, **body):
        """POST `body`, or GET if there is none. Raise `ConnectionError` unless the status is 200."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        if response.status != 200:
            raise ConnectionError(f"{path} returned {response.status}: {text}")
        return json.loads(text)


@contextlib.contextmanager
def start_llama_server(executable, gguf_file, *arguments):
    port = _find_free_port()
    command = [executable, "--model", gguf_file, "--host", "127.0.0.1", "--port", port, "--offline", *arguments]
    with _run_server(command, PeerServer(port), "/health", {}) as server:
        yield server


@contextlib.contextmanager
def start_ollama(executable, modelfile):
    """Yield a server whose only model, "bot", is created from `modelfile`. All its data is temporary."""
    port = _find_free_port()
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "OLLAMA_MODELS": str(Path(home, "models")), "OLLAMA_HOST": f"127.0.0.1:{port}"}
        environment |= {"OLLAMA_NO_CLOUD": "1", "no_proxy": "127.0.0.1"}
        with _run_server([executable, "serve"], PeerServer(port), "/api/version", environment) as server:
            command = [executable, "create", "bot", "-f", modelfile]
            process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
            if process.returncode:
                sys.exit(process.stderr)
            yield server


@contextlib.contextmanager
def _run_server(command, server, health_path, environment):
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(list(map(str, command)), env=os.environ | environment, stdout=log, stderr=log)
        try:
            if not _wait_until_healthy(process, server, health_path):
                raise ConnectionError(f"{command[0]} did not start.")
            yield server
        except ConnectionError as error:
            log.seek(0)
            error.add_note(f"The server's log:\n{log.read()}")
            raise
        finally:
            process.terminate()
            process.wait()


def _wait_until_healthy(process, server, health_path):
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError):
            server.request_json(health_path)
            return True
        time.sleep(0.1)
    return False


def _find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]

"""Signals to `tercet serve`, in its own process."""

import http.client
import json
import signal
import subprocess
import sys

import pytest

# `/api/words` is replaced by a job that never ends. It reports its first step, and keeps sending events.
SCRIPT = """
import sys, time
from tercet.cli import run_process
from tercet.serve import http_server, server, views

def iter_steps_forever(self, batch):
    print("started", file=sys.stderr)
    while True:
        self.send_event({}, False)
        yield time.sleep(0.01)

def load_forever(*arguments):
    print("loading", file=sys.stderr)
    time.sleep(10_000)

views.WordsJob.iter_steps = iter_steps_forever
exec(sys.argv.pop(1))
run_process()
"""


@pytest.fixture
def start_server(model_directories):
    processes = []

    def start_process(setup_code):
        command = [sys.executable, "-c", SCRIPT, setup_code, "serve", model_directories["words"], "--port", "0"]
        processes.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


@pytest.mark.parametrize(
    ("signals", "timeout", "exit_code"),
    [([signal.SIGINT], 0.1, 0), ([signal.SIGINT] * 2, 10_000, 0), ([signal.SIGTERM], 0.1, 143)],
    ids=["Ctrl-C", "Ctrl-C twice", "SIGTERM"],
)
def test_signal_ends_requests_without_a_traceback(start_server, signals, timeout, exit_code):
    process = start_server(f"http_server._SHUTDOWN_TIMEOUT_SECONDS = {timeout}")
    address = process.stderr.readline().partition("http://")[2].partition(",")[0]
    stalled, running = (http.client.HTTPConnection(address, timeout=120) for _ in range(2))
    stalled.request("POST", "/api/words", b"{", {"Content-Length": "100"})
    running.request("POST", "/api/words", json.dumps({"model": "words", "positive": ["cat"]}))
    assert process.stderr.readline() == "started\n"
    process.send_signal(signals[0])
    assert process.stderr.readline().startswith("Waiting up to")
    for number in signals[1:]:
        process.send_signal(number)
    response = running.getresponse()
    assert (response.status, json.load(response)["error"]["code"]) == (503, "server_stopping")
    assert (process.wait(120), process.stderr.read()) == (exit_code, "")


def test_ctrl_c_does_not_wait_for_models_to_load(start_server):
    process = start_server("server.ModelRegistry = load_forever")
    assert process.stderr.readline() == "loading\n"
    process.send_signal(signal.SIGINT)
    assert (process.wait(120), process.stderr.read().strip()) == (1, "Aborted!")

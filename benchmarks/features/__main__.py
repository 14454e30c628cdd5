"""Runs the selected jobs, and prints a Markdown table."""

import contextlib
import http.client
import itertools
import json
import logging
import os
import re
import shutil
import sys
import time
from pathlib import Path

import tercet
from benchmarks.features import __doc__ as description
from benchmarks.features.chat import ChatJobs
from benchmarks.features.concepts import ConceptJobs
from benchmarks.features.jobs import OUTPUT_DIRECTORY, SOURCES
from benchmarks.features.reasoning import ReasoningJobs
from benchmarks.features.words import WordJobs
from benchmarks.harness import TERCET_COMMAND, measure_process, parse_arguments, restart_without_openblas_variables
from benchmarks.serve import time_concurrent_calls


def measure_cpu_seconds(function):
    """Include the child processes that end during the call."""
    start = os.times(), time.process_time()
    function()
    return time.process_time() - start[1] + sum(os.times()[2:4]) - sum(start[0][2:4])


def measure_command(job):
    process = measure_process([*TERCET_COMMAND, *job.command])
    return f"{process.cpu_seconds:.2f} s, {process.peak_mb:,.0f} MB"


def measure_python(job):
    return f"{measure_cpu_seconds(job.python):.3f} s"


def measure_http(job):
    directory, path, bodies = job.http
    with tercet.Server([directory], port=0) as server:

        def post_body(body):
            with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as connection:
                connection.request("POST", path, json.dumps({"model": Path(directory).name} | body))
                response = connection.getresponse()
                content = response.read()
                assert response.status == 200, content

        post_body(bodies[0])
        return f"{measure_cpu_seconds(lambda: time_concurrent_calls(8, post_body, bodies)):.3f} s"


def measure_peer(job):
    is_command = isinstance(job.peer, list)
    process = measure_process(job.peer if is_command else [sys.executable, "-m", "benchmarks.peers", *job.peer])
    return f"{process.cpu_seconds:.2f} s, {process.peak_mb:,.0f} MB"


MEASUREMENTS = {"command": measure_command, "python": measure_python, "http": measure_http, "peer": measure_peer}


def measure_cell(job, path):
    shutil.rmtree(OUTPUT_DIRECTORY / "cache/corpora", ignore_errors=True)  # so that each training encodes its input
    return MEASUREMENTS[path](job) if getattr(job, path) else ""


def main():
    """`--only` is a regular expression for the features' names."""
    options = parse_arguments(
        description,
        only="",
        languages=list(SOURCES),
        paths=["command", "python", "http"],
        bot="models/chat15",
        memory_bot="models/chat-memory",
        reasoner="models/reasoning/stars/reasoner",
        solver="models/reasoning/stars/tokens",
    )
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    os.environ["TERCET_CACHE"] = str(OUTPUT_DIRECTORY / "cache")
    logging.getLogger("tercet").setLevel(logging.ERROR)
    print(f"| Feature | Input | {' | '.join(options.paths)} |\n" + "|---" * (2 + len(options.paths)) + "|")
    for language, builder_class in itertools.product(
        options.languages, (WordJobs, ChatJobs, ReasoningJobs, ConceptJobs)
    ):
        builder = builder_class(options, language)
        for name, scale in itertools.product(vars(builder_class), (1, 10)):
            match = re.fullmatch(r"build_(\w+)_job", name)
            if match and re.search(options.only, feature := match[1].replace("_", " ")):
                job = getattr(builder, name)(scale)
                if scale == 1:
                    job.python()  # loads the model, and fills the caches of kernels and int8 weights
                cells = [measure_cell(job, path) for path in options.paths]
                print(f"| {feature} | {language.title()}, {job.size} | {' | '.join(cells)} |")


if __name__ == "__main__":
    restart_without_openblas_variables()
    main()

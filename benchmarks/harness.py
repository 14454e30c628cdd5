"""Argument parsing, and timing of functions and processes, for the benchmarks."""

import argparse
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

TERCET_COMMAND = [sys.executable, "-m", "tercet"]
GENSIM_PYTHON = ".venv-gensim/bin/python"  # from `make install-gensim`
SCRATCH_DIRECTORY = Path("models/scratch")
# A child process inherits its parent's peak memory, so a small intermediate process starts the measured command.
_MEASUREMENT_SCRIPT = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True); "
    "seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN); "
    "print(); print(seconds, usage.ru_maxrss, usage.ru_utime + usage.ru_stime)"
)


@dataclass(frozen=True)
class ProcessMeasurement:
    seconds: float
    peak_mb: float
    output: str
    cpu_seconds: float


def parse_arguments(description, **defaults):
    """Parse the data directory and one option per keyword of `defaults`. A list default accepts several values.

    Also create `SCRATCH_DIRECTORY` and print the CPU's description.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time on one core, which may be shared")
    for name, default in defaults.items():
        flag = f"--{name.replace('_', '-')}"
        if isinstance(default, list):
            parser.add_argument(flag, default=default, nargs="+", type=type(default[0]))
        else:
            parser.add_argument(flag, default=default, type=type(default))
    options = parser.parse_args()
    if options.cpu_time:
        if os.process_cpu_count() != 1:
            parser.error("--cpu-time requires one core. Run the benchmark under `taskset -c 0`.")
        # This process's time budgets then count CPU time too. Those of a subprocess do not.
        time.monotonic = time.perf_counter = time.process_time
    SCRATCH_DIRECTORY.mkdir(parents=True, exist_ok=True)
    sys.stdout.reconfigure(line_buffering=True)
    print(describe_cpu())
    return options


def describe_cpu():
    cpu_info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name_match = re.search(r"model name\s*: (.*)", cpu_info)
    flags = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16") if f" {flag}" in cpu_info]
    return f"{name_match[1] if name_match else platform.machine()}, {os.cpu_count()} cores, {' '.join(flags)}"


def restart_without_openblas_variables():
    """Re-execute without `OPENBLAS_*` variables, which can select an older kernel and slow the peers down."""
    names = {name for name in os.environ if name.startswith("OPENBLAS_")}
    if names - {"OPENBLAS_THREAD_TIMEOUT"}:  # `import tercet` sets that one again, so a restart for it would never end
        environment = {name: value for name, value in os.environ.items() if name not in names}
        os.execve(sys.executable, sys.orig_argv, environment)


def measure_process(command, **environment):
    """Run `command` with the additional variables `environment`. Exit with its stderr if it fails."""
    command = [sys.executable, "-c", _MEASUREMENT_SCRIPT, *map(str, command)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if process.returncode:
        sys.exit(process.stderr)
    output, _, last_line = process.stdout.rstrip().rpartition("\n")
    seconds, max_rss, cpu_seconds = map(float, last_line.split())
    if time.perf_counter is time.process_time:  # see `--cpu-time`
        seconds = cpu_seconds
    return ProcessMeasurement(seconds, max_rss / (2**20 if sys.platform == "darwin" else 2**10), output, cpu_seconds)


def time_call(function, *arguments, **keywords):
    """Return the duration of the call in seconds, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def measure_median_seconds(function, inputs):
    """Return the median duration of `function` over `inputs`, excluding the first call, which is a warm-up."""
    return statistics.median([time_call(function, item)[0] for item in inputs][1:])

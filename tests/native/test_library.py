"""Compilation, the cache of object code, and the thread pool."""

import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from tercet.errors import SettingError, TercetError
from tercet.inference.int8.linear import quantize_linear
from tercet.native import library, object_cache, threads
from tercet.native.library import NativeLibrary, load_libraries
from tercet.text.word_hashing import scan_texts

HASHING_MODULE = "tercet.text.hashing_kernels"
LAYER_PROGRAM = """
import os, sys, threading
import numpy as np
from tercet.inference.int8.linear import quantize_linear
weight = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
layer = quantize_linear(weight, None, weight)
def check_layer():
    outputs = np.zeros_like(weight)
    layer(weight, outputs)
    assert (outputs - weight @ weight.T).std() < 0.6 and threading.active_count() == 4
check_layer()
"""


@pytest.fixture
def compiled_modules(monkeypatch, tmp_path):
    """Use empty caches and a mock compiler that returns the hashing kernels. Return the list of its calls."""
    scan_texts(["compiles the module"])
    code, module_names = object_cache.CachedObject(HASHING_MODULE).read_code(), []
    monkeypatch.setattr(library, "_run_compiler", lambda name: module_names.append(name) or code)
    monkeypatch.setattr(object_cache, "__file__", str(tmp_path / "object_cache.py"))
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "user"))
    return module_names


def load_and_call_kernels():
    arguments = np.ones(5, np.uint64), np.zeros(5, np.int32), 5, np.empty(5, np.uint64)
    assert NativeLibrary(HASHING_MODULE).call_function("hash_trigrams", *arguments) == 3


def test_message_is_logged_once_and_only_when_compiling(compiled_modules, caplog):
    for _ in range(2):
        with caplog.at_level(logging.INFO, "tercet"):
            load_libraries([NativeLibrary(HASHING_MODULE), NativeLibrary("tercet.simd")], "Compiling.")
    assert caplog.messages == ["Compiling."]
    assert len(compiled_modules) == 2


@pytest.mark.parametrize("cause", ["truncation", "source", "features", "version"])
def test_invalid_entry_is_recompiled(compiled_modules, monkeypatch, tmp_path, cause):
    load_and_call_kernels()
    if cause == "truncation":
        (path,) = tmp_path.glob("__pycache__/*.o")
        path.write_bytes(path.read_bytes()[:-100])
    elif cause == "source":
        sources = object_cache.read_sources([HASHING_MODULE, "tercet.native.compiler"])
        sources["tercet.simd"] += b"\n"
        monkeypatch.setattr(object_cache, "read_sources", lambda names: sources)
    elif cause == "features":
        monkeypatch.setattr(object_cache, "CPU_FEATURES", "+other")
    else:
        monkeypatch.setattr(object_cache.llvmlite, "__version__", "0.0")
    load_and_call_kernels()
    load_and_call_kernels()
    assert len(compiled_modules) == 2


def test_unwritable_caches_are_skipped(compiled_modules, tmp_path, caplog):
    (tmp_path / "__pycache__").touch()  # unlike permissions, a file also prevents root from writing there
    (tmp_path / "user").touch()
    load_and_call_kernels()
    assert "Set TERCET_CACHE" in caplog.text
    (tmp_path / "user").unlink()
    load_and_call_kernels()
    load_and_call_kernels()
    assert len(compiled_modules) == 2
    assert len(list(tmp_path.glob("user/kernels/*/*.o"))) == 1


def test_cache_key_covers_every_kernel_source():
    sources = object_cache.read_sources(["tercet.inference.int8.kernels.executor"])
    directory = Path(object_cache.__file__).parents[1] / "inference" / "int8" / "kernels"
    expected = {f"tercet.inference.int8.kernels.{path.stem}" for path in directory.glob("[a-z]*.py")}
    assert expected | {"tercet.simd", "tercet.inference.int8.records"} <= set(sources)
    assert not any(b"\nimport tercet" in source or b"\nfrom tercet import" in source for source in sources.values())


def test_kernel_that_raises_is_rejected(tmp_path, monkeypatch):
    source = "__all__ = ['check_sign']\ndef check_sign(x):\n    if x < 0:\n        raise ValueError\n    return x\n"
    (tmp_path / "raising_kernels.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TercetError, match="allocates or raises"):
        library._run_compiler("raising_kernels")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_kernels_run_after_fork_and_never_import_numba(run_python):
    program = """
if os.fork() == 0:
    check_layer()
    os._exit(0)
print(os.wait()[1], "numba" in sys.modules)
"""
    assert run_python("-c", LAYER_PROGRAM + program, NUMBA_NUM_THREADS="4").split() == ["0", "False"]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires CPU affinity")
def test_kernels_survive_signals_with_four_threads_on_one_core(run_python):
    program = """
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
outputs = np.zeros_like(weight)
for index in range(100):
    try:
        signal.setitimer(signal.ITIMER_REAL, 1e-5 * (1 + index))
        while True:
            layer(weight, outputs)
    except KeyboardInterrupt:
        check_layer()
print("complete")
"""
    affinity = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_python("-c", affinity + LAYER_PROGRAM + program, NUMBA_NUM_THREADS="4").strip() == "complete"


def test_concurrent_calls_do_not_interfere(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    inputs = np.random.default_rng(0).normal(size=(40, 64, 256)).astype(np.float32)
    layer = quantize_linear(np.concatenate(inputs[:4]), None, inputs[0])

    def apply_layer(rows):
        outputs = np.empty_like(rows)
        layer(rows, outputs)
        return outputs

    with ThreadPoolExecutor(4) as executor:
        np.testing.assert_array_equal(list(executor.map(apply_layer, inputs)), list(map(apply_layer, inputs)))


def test_caller_runs_alone_if_no_thread_can_start(monkeypatch):
    def refuse_thread(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_workers", [])
    monkeypatch.setattr(threading.Thread, "start", refuse_thread)
    arguments = []
    threads.run_on_threads(arguments.append, 7, 4, None)
    assert arguments == [7]


@pytest.mark.parametrize("openmp_thread_count", [1, 3])
def test_kernels_run_on_the_openmp_pool_of_torch(monkeypatch, openmp_thread_count):
    if threads._find_openmp_library() is None:
        pytest.skip("requires a torch build with GNU OpenMP")
    inputs = np.random.default_rng(0).normal(size=(256, 256)).astype(np.float32)
    layer, expected, actual = quantize_linear(inputs, None, inputs), np.zeros_like(inputs), np.zeros_like(inputs)
    layer(inputs, expected)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    monkeypatch.setattr(threads, "_workers", [])
    previous_count = torch.get_num_threads()
    torch.set_num_threads(openmp_thread_count)
    try:
        with threads.use_openmp_threads():
            layer(inputs, actual)
    finally:
        torch.set_num_threads(previous_count)
    np.testing.assert_array_equal(actual, expected)
    assert not threads._workers


def test_invalid_thread_count_is_rejected(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "0")
    with pytest.raises(SettingError, match="NUMBA_NUM_THREADS must be a positive integer"):
        threads.get_thread_count()


def test_portable_kernels_pass_the_kernel_tests(tmp_path):
    test_file = Path(__file__).parents[1] / "inference" / "test_int8_kernels.py"
    program = f"""
import pytest
from tercet.inference.int8.packing import DOT_PRODUCT
assert DOT_PRODUCT == "portable"
options = ["--noconftest", "-pno:cacheprovider", "--basetemp", {str(tmp_path)!r}]
raise SystemExit(pytest.main([*options, {str(test_file)!r}]))
"""
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_cached_kernel_runs_without_importing_the_compiler(run_python):
    program = """
import sys, numpy as np
from tercet.words.sampling import build_noise_table
print(build_noise_table(np.array([3, 1]), 1.0)[1].tolist(), "numba.np.arraymath" in sys.modules)"""
    run_python("-c", program)  # fills the cache
    assert run_python("-c", program).strip() == f"[{2**30 - 1}, 0] False"

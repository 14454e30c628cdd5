"""Runs the kernels' tests on ARM64 under qemu: Python, Numba's compilation and the kernels are all emulated.

Requires `qemu-aarch64-static` (Debian's qemu-user-static) and `micromamba`. Emulation says nothing about speed, and an
x86-64 host does not reproduce ARM's weaker memory ordering.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
TEST_FILES = ["tests/inference/test_int8_kernels.py", "tests/text/test_hash_values.py"]
PACKAGES = ["filelock", "msgspec", "numba", "numpy", "platformdirs", "pytest", "xxhash"]
DOT_PRODUCT_BY_CPU = {"neoverse-n1": "sdot", "cortex-a72": "portable"}  # as in AWS Graviton2 and Raspberry Pi 4


def install_environment(directory):
    """Install conda-forge's ARM64 Python and C library, and PyPI's ARM64 wheels."""
    if not (directory / "env").exists():
        version = (REPOSITORY / ".python-version").read_text().strip()
        options = ["--yes", "--quiet", "--no-pyc", "--platform", "linux-aarch64", "--channel", "conda-forge"]
        packages = [f"python={version}", "sysroot_linux-aarch64=2.28"]
        subprocess.run(["micromamba", "create", "--prefix", directory / "env", *options, *packages], check=True)
    if not (directory / "site").exists():
        platforms = [f"--platform=manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "2014")]
        options = ["--quiet", "--only-binary=:all:", "--constraint", REPOSITORY / "constraints.txt", *platforms]
        command = [sys.executable, "-m", "pip", "install", "--target", directory / "site", *options, *PACKAGES]
        subprocess.run(command, check=True)


def write_launcher(directory, qemu, cpu):
    """Write a script that starts the emulated Python with itself as `sys.executable`, for the compiler process."""
    environment = directory / "env"
    launcher = environment / "bin" / f"python-{cpu}"
    sysroot = environment / "aarch64-conda-linux-gnu" / "sysroot"
    command = [qemu, "-cpu", cpu, "-L", sysroot, "-0", launcher, environment / "bin" / "python"]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=Path("models/arm64"), help="for the ARM64 environment")
    parser.add_argument("--cpus", nargs="+", choices=DOT_PRODUCT_BY_CPU, default=list(DOT_PRODUCT_BY_CPU))
    options = parser.parse_args()
    if not (qemu := shutil.which("qemu-aarch64-static")) or not shutil.which("micromamba"):
        sys.exit("Install qemu-user-static and micromamba, and run again.")
    directory = options.directory.resolve()
    install_environment(directory)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "OPENBLAS_"))}
    environment["PYTHONPATH"] = f"{REPOSITORY / 'src'}:{directory / 'site'}"
    for cpu in options.cpus:
        launcher, start = write_launcher(directory, qemu, cpu), time.perf_counter()
        query = "from tercet.inference.int8.packing import DOT_PRODUCT; print(DOT_PRODUCT)"
        dot_product = subprocess.check_output([launcher, "-c", query], env=environment, text=True).strip()
        if dot_product != DOT_PRODUCT_BY_CPU[cpu]:
            sys.exit(f"Expected the {DOT_PRODUCT_BY_CPU[cpu]} dot product on {cpu}, but {dot_product} was selected.")
        command = [launcher, "-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", *TEST_FILES]
        subprocess.run(command, env=environment, cwd=REPOSITORY, check=True)
        print(f"{cpu}: the {dot_product} kernels pass, in {time.perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()

"""The command line: select checks, run their jobs and print one line per check."""

import argparse
import fnmatch
import shutil
import sys
import tempfile
import time
from pathlib import Path

from . import __doc__ as description
from .cases import FORMAT_COMMITS, LATEST_FORMAT
from .checks import Check, Version, iter_checks
from .comparison import compare_outputs, compare_weights
from .runner import REPOSITORY, Runner, resolve_commit


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        metavar="PATTERN",
        help="run the checks whose name contains one of these glob patterns, such as 'open/*chat' or 'train/'",
    )
    parser.add_argument("--list", action="store_true", help="print the names of the selected checks and exit")
    parser.add_argument(
        "--source", type=Path, default=REPOSITORY / "src", help="directory that contains tercet/ (default: src)"
    )
    parser.add_argument(
        "--reference", default=FORMAT_COMMITS[LATEST_FORMAT], help="commit to compare with (default: %(default)s)"
    )
    parser.add_argument(
        "--work-directory",
        type=Path,
        default=REPOSITORY / "models" / "compatibility",
        help="for the cache and temporary models (default: models/compatibility)",
    )
    arguments = parser.parse_args()
    if not (arguments.source / "tercet").is_dir():
        parser.error(f"--source {arguments.source} does not contain a tercet/ directory.")
    return arguments


def select_checks(reference: str, run_directory: str, patterns: list[str] | None) -> list[Check]:
    checks = iter_checks(Version.from_commit(reference), Version(None, LATEST_FORMAT, run_directory))
    checks = [check for check in checks if any(fnmatch.fnmatch(check.name, f"*{p}*") for p in patterns or [""])]
    if not checks:
        sys.exit(f"--only {' '.join(patterns)} matches no check. Pass --list without --only to print their names.")
    return sorted(checks, key=lambda check: check.name.partition("/")[0])


def evaluate_check(check: Check, runner: Runner) -> tuple[str, str]:
    """Return the status (ok, DIFF or ERROR) and the details."""
    results = {job: runner.read_result(job) for job in check.jobs}
    for job, result in results.items():
        if "error" in result:
            return "ERROR", f"{job.action} {job.case} with {job.commit or 'the source tree'}\n{result['error']}"
    differences = []
    for expected, actual in zip(check.expected, check.actual, strict=True):
        if actual.action in ("train", "resume"):
            differences += compare_weights(*(runner.work_directory / job.directory for job in (expected, actual)))
        differences += compare_outputs(results[expected]["value"], results[actual]["value"])
    details = "; ".join(differences) or "identical"
    if outcome := results[check.actual[0]]["value"].get("outcome"):
        details += f" | the call {'raised TercetError' if outcome == 'rejected' else 'returned'}, no file changed"
    if check.original:
        original, outputs = results[check.original]["value"], results[check.actual[0]]["value"]
        changes = compare_outputs(original, {key: value for key, value in outputs.items() if key in original})
        details += f" | against {check.original.commit}: {'; '.join(changes) or 'identical'}"
    return "DIFF" if differences else "ok", details


def main() -> int:
    arguments, start = parse_arguments(), time.monotonic()
    reference, work_directory = resolve_commit(arguments.reference), arguments.work_directory.resolve()
    checks = select_checks(reference, "runs", arguments.only)  # validates --only before a directory is created
    if arguments.list:
        print(*(check.name for check in checks), sep="\n")
        return 0

    (work_directory / "runs").mkdir(parents=True, exist_ok=True)
    run_directory = Path(tempfile.mkdtemp(prefix="run-", dir=work_directory / "runs"))
    checks = select_checks(reference, f"runs/{run_directory.name}", arguments.only)
    jobs, runner = list(dict.fromkeys(job for check in checks for job in check.jobs)), Runner(work_directory)
    runner.populate_cache(jobs)
    runner.run_jobs([job for job in jobs if job.commit is None], arguments.source.resolve(), run_directory)

    failure_count, name_width = 0, max(len(check.name) for check in checks)
    for check in checks:
        status, details = evaluate_check(check, runner)
        failure_count += status != "ok"
        print(f"{status:5} {check.name:{name_width}}  {details.rstrip()}")
    seconds = time.monotonic() - start
    print(f"{len(checks) - failure_count} of {len(checks)} checks passed against {reference} in {seconds:.0f} s.")
    if failure_count:
        print(f"The source tree's models and results are in {run_directory}.")
        return 1
    shutil.rmtree(run_directory)
    return 0


if __name__ == "__main__":
    sys.exit(main())

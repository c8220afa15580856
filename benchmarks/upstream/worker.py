"""Runs one module's tests inside a job, and leaves a log and a result for each in a folder.

worker.py FOLDER MODULE spawn|fork PATTERN... A test that has a log is not run again, so another
worker can take over after a crash.
"""

import contextlib
import fnmatch
import importlib
import json
import multiprocessing.forkserver
import os
import sys
import time
import traceback
import unittest
from collections.abc import Iterator
from multiprocessing.context import ForkServerProcess, SpawnContext
from pathlib import Path

_LOG = "UPSTREAM_TEST_LOG"


def write_output_to(log: Path) -> None:
    os.environ[_LOG] = str(log)
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


class ForkedProcess(ForkServerProcess):
    """Stands in for a spawned one, so it starts with its parent's environment of the moment."""

    def __reduce__(self) -> tuple[object, ...]:
        return _start_in, (dict(os.environ), multiprocessing.get_start_method(True)), self.__dict__


def _start_in(environment: dict[str, str], start_method: str | None) -> ForkedProcess:
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(start_method, force=True)
    if _LOG in environment:
        write_output_to(Path(environment[_LOG]))
    return ForkedProcess.__new__(ForkedProcess)


def fork_instead_of_spawning() -> None:
    multiprocessing.set_forkserver_preload(["torch", "torch._dynamo", "torch.distributed.fsdp"])
    SpawnContext.Process = ForkedProcess
    multiprocessing.forkserver.ensure_running()


def cases_in(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from cases_in(item) if isinstance(item, unittest.TestSuite) else [item]


@contextlib.contextmanager
def environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def run_case(case: unittest.TestCase) -> tuple[str, str]:
    """The outcome, and why."""
    result = unittest.TestResult()
    with environment_restored():
        unittest.TestSuite([case]).run(result)
    if problems := result.errors + result.failures:
        print(*(text for _, text in problems), sep="\n", flush=True)
        return "failed", problems[0][1]
    if result.unexpectedSuccesses:
        return "failed", "it is expected to fail, and passed"
    if result.skipped:
        return "skipped", result.skipped[0][1]
    if result.expectedFailures:
        return "skipped", "upstream expects it to fail"
    return "passed", ""


def save(log: Path, outcome: str, reason: str, seconds: float = 0) -> None:
    result = {"outcome": outcome, "reason": reason, "seconds": round(seconds, 1)}
    log.with_suffix(".json").write_text(json.dumps(result))


def main(folder: Path, module: str, start_method: str, patterns: list[str]) -> None:
    if start_method == "fork":
        fork_instead_of_spawning()
    stem = module.rpartition(".")[2]
    try:
        suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(module))
    except (Exception, SystemExit):
        (log := folder / f"{stem}.import.log").write_text(traceback.format_exc())
        save(log, "failed", log.read_text())
        return
    for case in cases_in(suite):
        name = f"{type(case).__name__}.{case._testMethodName}"
        log = folder / f"{stem}.{name.replace('/', '_')}.log"
        if log.exists() or not any(fnmatch.fnmatchcase(name, wanted) for wanted in patterns):
            continue
        write_output_to(log)
        started = time.monotonic()
        outcome, reason = run_case(case)
        save(log, outcome, reason, time.monotonic() - started)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])
    sys.stdout.flush()
    os._exit(0)  # A failed test may have left threads that never end.

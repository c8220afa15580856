"""Runs one module's tests inside a job, and leaves a log and a result for each in a folder.

worker.py FOLDER MODULE spawn|fork PATTERN... A test that has a log is not run again, so another
worker can take over after a crash.
"""

import fnmatch
import importlib
import itertools
import json
import multiprocessing.forkserver
import os
import sys
import time
import traceback
import unittest
from collections.abc import Iterator
from multiprocessing.context import ForkServerProcess, SpawnContext
from multiprocessing.process import BaseProcess
from pathlib import Path

# The exit status that asks for a new worker.
RESTART = 75
_LOG = "UPSTREAM_TEST_LOG"
_SLOW_IMPORTS = ["torch", "torch._dynamo", "torch.distributed.fsdp", "torch_npu.testing.testcase"]


def write_output_to(log: Path) -> None:
    os.environ[_LOG] = str(log)
    with log.open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)


def _pickle_with_environment(process: BaseProcess) -> tuple[object, ...]:
    """A spawned process would start with its parent's environment of the moment."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    return _start_in, (type(process), dict(os.environ), start_method), process.__dict__


def _start_in(
    kind: type[BaseProcess], environment: dict[str, str], start_method: str | None
) -> BaseProcess:
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(start_method, force=True)
    if _LOG in environment:
        write_output_to(Path(environment[_LOG]))
    return kind.__new__(kind)


def fork_instead_of_spawning() -> None:
    multiprocessing.set_forkserver_preload(_SLOW_IMPORTS)
    SpawnContext.Process = ForkServerProcess
    BaseProcess.__reduce__ = _pickle_with_environment
    multiprocessing.forkserver.ensure_running()
    multiprocessing.set_start_method(None, force=True)  # The line above settled on the default.


def cases_in(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        yield from cases_in(item) if isinstance(item, unittest.TestSuite) else [item]


class Recorder(unittest.TestResult):
    """For the tests of one class, which may share their ranks."""

    def __init__(self, logs: dict[str, Path]) -> None:
        super().__init__()
        self.logs = logs

    def startTest(self, test: unittest.TestCase) -> None:
        self.environment, self.started = dict(os.environ), time.monotonic()
        write_output_to(self.logs[test.id()])

    def stopTest(self, test: unittest.TestCase) -> None:
        log, (outcome, reason) = self.logs.pop(test.id()), self.verdict()
        if reason.startswith("Previous test failed"):
            os._exit(RESTART)
        print(reason, flush=True)
        save(log, outcome, reason, time.monotonic() - self.started)
        # torch gives up on a suite whose device has failed.
        if outcome == "failed" and "CUDA error" in reason:
            os._exit(RESTART)
        os.environ.clear()
        os.environ.update(self.environment)
        super().__init__()

    def verdict(self) -> tuple[str, str]:
        """The outcome, and why."""
        if problems := self.errors + self.failures:
            return "failed", problems[0][1]
        if self.unexpectedSuccesses:
            return "failed", "it is expected to fail, and passed"
        if self.skipped:
            return "skipped", self.skipped[0][1]
        if self.expectedFailures:
            return "skipped", "upstream expects it to fail"
        return "passed", ""


def save(log: Path, outcome: str, reason: str, seconds: float = 0) -> None:
    log.touch()
    result = {"outcome": outcome, "reason": reason, "seconds": round(seconds, 1)}
    log.with_suffix(".json").write_text(json.dumps(result))


def main(folder: Path, module: str, start_method: str, patterns: list[str]) -> None:
    if start_method == "fork":
        fork_instead_of_spawning()
    stem = module.rpartition(".")[2]
    try:
        tests = importlib.import_module(module)
        # torch's refuses every test unless their file is the running script.
        vars(tests).pop("load_tests", None)
        suite = unittest.defaultTestLoader.loadTestsFromModule(tests)
    except (Exception, SystemExit):
        (log := folder / f"{stem}.import.log").write_text(traceback.format_exc())
        save(log, "failed", log.read_text())
        return
    for _, cases in itertools.groupby(cases_in(suite), type):
        chosen, logs = unittest.TestSuite(), {}
        for case in cases:
            name = f"{type(case).__name__}.{case._testMethodName}"
            log = folder / f"{stem}.{name.replace('/', '_')}.log"
            if not log.exists() and any(fnmatch.fnmatchcase(name, wanted) for wanted in patterns):
                chosen.addTest(case)
                logs[case.id()] = log
        chosen.run(recorder := Recorder(logs))
        for log in recorder.logs.values():  # setUpClass kept them from starting.
            save(log, *recorder.verdict())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:])
    sys.stdout.flush()
    os._exit(0)  # A failed test may have left threads that never end.

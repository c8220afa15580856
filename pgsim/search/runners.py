"""Runs one trial's job in a process of this machine."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from pgsim.base.errors import PgsimError
from pgsim.base.process_tree import ProcessTree
from pgsim.job.request import make_request
from pgsim.job.supervisor import supervise
from pgsim.search.limits import Cut, Limits, find_cut

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_FOR_A_REPORT = 30

Job = dict[str, Any]
"""The arguments of `make_request` but `out` and `env`, with `survey`. All can go into JSON."""


class Stopped(Exception):
    """The search has ended, so the trial has no result."""


class Runner(Protocol):
    capacity: int

    def run(self, job: Job, folder: Path, limits: Limits) -> Cut | None:
        """Leaves the run in `folder`. One that was cut may have left no report."""

    def stop(self) -> None:
        """Makes every `run`, now and later, raise Stopped."""

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.capacity = len(os.sched_getaffinity(0))
        self._environment = environment
        self._lock = threading.Lock()
        self._trees: set[ProcessTree] = set()
        self._is_stopped = False

    def run(self, job: Job, folder: Path, limits: Limits) -> Cut | None:
        # -c, as -m would put the current folder first on the path.
        start = "import sys; del sys.path[0]; from pgsim.search.runners import main; main()"
        command = [sys.executable, "-c", start, json.dumps(job), str(folder)]
        with tempfile.TemporaryFile() as errors:
            streams = subprocess.DEVNULL, errors.fileno(), errors.fileno()
            with ProcessTree(command, self._environment, streams) as tree:
                cut = self._wait(tree, limits)
                status = tree.wait()
            if status != 0 and cut is None:
                errors.seek(0)
                raise PgsimError(f"a trial could not run: {errors.read().decode(errors='replace')}")
        return cut

    def _wait(self, tree: ProcessTree, limits: Limits) -> Cut | None:
        with self._lock:
            if self._is_stopped:
                raise Stopped
            self._trees.add(tree)
        try:
            started = time.monotonic()
            while not _ends_within(tree, _SECONDS_BETWEEN_LOOKS):
                if cut := find_cut(tree.root, time.monotonic() - started, limits):
                    tree.send_signal(signal.SIGINT)
                    if not _ends_within(tree, _SECONDS_FOR_A_REPORT):
                        tree.end()
                    return cut
            return None
        finally:
            with self._lock:
                self._trees.remove(tree)
                if self._is_stopped:
                    raise Stopped

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for tree in self._trees:
                tree.end()

    def close(self) -> None:
        self.stop()


def _ends_within(tree: ProcessTree, seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        tree.wait(seconds)
        return True
    return False


def main() -> None:
    job = json.loads(sys.argv[1])
    survey: Sequence[str] = job.pop("survey")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        supervise(
            dataclasses.replace(make_request(**job, out=sys.argv[2]), survey=list(survey)), []
        )
    except PgsimError as error:
        sys.exit(str(error))

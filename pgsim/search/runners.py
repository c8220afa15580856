"""Runs one trial's job in a process of this machine."""

import os
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from pgsim.search.limits import Cut, Limits, find_cut
from pgsim.search.worker import Learned, Worker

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
    """It has a worker for each trial that runs at once, and keeps them until it is closed."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.capacity = len(os.sched_getaffinity(0))
        self._environment = environment
        self._lock = threading.Lock()
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._learned: Learned = {}
        self._is_stopped = False

    def run(self, job: Job, folder: Path, limits: Limits) -> Cut | None:
        with self._lock:
            if self._is_stopped:
                raise Stopped
            worker = self._idle.pop() if self._idle else Worker(self._environment)
            self._busy.add(worker)
            learned = dict(self._learned)
        is_reusable = False
        try:
            worker.begin(job, folder, learned)
            if (cut := _wait(worker, limits)) is None:
                learned, is_reusable = worker.finish(), True
            return cut
        finally:
            with self._lock:
                self._busy.remove(worker)
                self._learned = {**learned, **self._learned}
                if is_reusable:
                    self._idle.append(worker)
            if not is_reusable:
                worker.close()
            if self._is_stopped:
                raise Stopped

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            for worker in (*self._busy, *self._idle):
                worker.tree.end()

    def close(self) -> None:
        self.stop()
        while self._idle:
            self._idle.pop().close()


def _wait(worker: Worker, limits: Limits) -> Cut | None:
    started = time.monotonic()
    while not worker.is_done_within(_SECONDS_BETWEEN_LOOKS):
        if cut := find_cut(worker.tree.root, time.monotonic() - started, limits):
            worker.tree.send_signal(signal.SIGINT)
            worker.is_done_within(_SECONDS_FOR_A_REPORT)
            return cut
    return None

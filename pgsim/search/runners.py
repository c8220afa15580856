"""Runs one trial's job: in a process of this machine, or on a Ray cluster."""

import contextlib
import dataclasses
import io
import json
import logging
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from pgsim.errors import PgsimError, UsageError
from pgsim.job.process_tree import ProcessTree
from pgsim.job.request import make_request
from pgsim.job.supervisor import supervise

Job = dict[str, Any]
"""The arguments of `make_request` but `out` and `env`, with `survey`. All can go into JSON."""


class Stopped(Exception):
    """The search has ended, so the trial has no result."""


class Runner(Protocol):
    capacity: int

    def run(self, job: Job, folder: Path, seconds: float | None) -> None:
        """Leaves the run in `folder`. After `seconds` of real time, it is interrupted."""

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

    def run(self, job: Job, folder: Path, seconds: float | None) -> None:
        # -c, as -m would put the current folder first on the path.
        start = "import sys; del sys.path[0]; from pgsim.search.runners import main; main()"
        command = [sys.executable, "-c", start, json.dumps(job), str(folder)]
        with tempfile.TemporaryFile() as errors:
            streams = subprocess.DEVNULL, errors.fileno(), errors.fileno()
            with ProcessTree(command, self._environment, streams) as tree:
                status = self._wait(tree, seconds)
            if status != 0:
                errors.seek(0)
                raise PgsimError(f"a trial could not run: {errors.read().decode(errors='replace')}")

    def _wait(self, tree: ProcessTree, seconds: float | None) -> int:
        with self._lock:
            if self._is_stopped:
                raise Stopped
            self._trees.add(tree)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return tree.wait(seconds)
            tree.send_signal(signal.SIGINT)
            return tree.wait()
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


class RayRunner:
    """Each node needs pgsim, torch and the job's files at the same paths, but no shared disk."""

    def __init__(self, changed_environment: Mapping[str, str]) -> None:
        try:
            import ray
        except ImportError:
            raise UsageError(
                "--ray needs Ray. Fix: pip install '.[ray]' in pgsim's folder, or pip install ray"
            ) from None
        self._ray, self._environment = ray, dict(changed_environment)
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            try:
                ray.init(logging_level=logging.ERROR, include_dashboard=False)
            except ConnectionError as error:
                address = os.environ.get("RAY_ADDRESS")
                raise UsageError(f"cannot reach Ray; RAY_ADDRESS is {address!r}: {error}") from None
        self.capacity = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        self._task = ray.remote(num_cpus=1)(_run_and_pack)
        self._is_stopped = threading.Event()

    def run(self, job: Job, folder: Path, seconds: float | None) -> None:
        result = self._task.remote(job, self._environment, seconds)
        while not self._ray.wait([result], timeout=0.2)[0]:
            if self._is_stopped.is_set():
                self._ray.cancel(result)
                raise Stopped
        try:
            packed = self._ray.get(result)
        except self._ray.exceptions.RayError as error:
            raise PgsimError(f"a trial could not run on Ray: {error}") from None
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")

    def stop(self) -> None:
        self._is_stopped.set()

    def close(self) -> None:
        if self._owns_connection:
            self._ray.shutdown()


def _run_and_pack(job: Job, environment: Mapping[str, str], seconds: float | None) -> bytes:
    # Ray hides the devices from a task that has asked for none, the simulated ones too.
    inherited = {
        name: text for name, text in os.environ.items() if not name.endswith("VISIBLE_DEVICES")
    }
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="pgsim-trial-") as folder:
        LocalRunner({**inherited, **environment}).run(job, Path(folder), seconds)
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(folder, arcname=".")
    return packed.getvalue()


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

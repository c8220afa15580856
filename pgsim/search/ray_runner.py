"""Runs trials on a Ray cluster."""

import atexit
import contextlib
import functools
import io
import logging
import os
import site
import tarfile
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch

from pgsim.base.errors import PgsimError, UsageError
from pgsim.job.environment import tuning_in
from pgsim.search.limits import Cut, Limits
from pgsim.search.runners import Job, LocalRunner, Stopped

_TOKEN = ".ray/auth_token"


class RayRunner:
    """Each node needs pgsim, torch and the job's files at the same paths, but no shared disk."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        try:
            import ray
        except ImportError:
            raise UsageError(
                "--ray needs Ray. Fix: pip install '.[ray]' in pgsim's folder, or pip install ray"
            ) from None
        self._ray = ray
        changed = {name: text for name, text in environment.items() if os.environ.get(name) != text}
        self._environment = {**tuning_in(environment), **changed}
        with contextlib.ExitStack() as held:
            if not ray.is_initialized():
                if (address := os.environ.get("RAY_ADDRESS") or "local") == "local":
                    _start_local_cluster(ray, held)
                    self._environment = dict(environment)  # The job needs the user's own home.
                else:
                    _connect(ray, address, held)
            self.capacity = max(int(ray.cluster_resources().get("CPU", 1)), 1)
            self._task = ray.remote(num_cpus=1)(_run_and_pack)
            self._held = held.pop_all()
        self._is_stopped = threading.Event()

    def run(self, job: Job, folder: Path, limits: Limits) -> Cut | None:
        result = self._task.remote(job, self._environment, limits)
        while not self._ray.wait([result], timeout=0.2)[0]:
            if self._is_stopped.is_set():
                self._ray.cancel(result)
                raise Stopped
        cut: Cut | None
        try:
            packed, cut = self._ray.get(result)
        except self._ray.exceptions.RayError as error:
            raise PgsimError(f"a trial could not run on Ray: {error}") from None
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(folder, filter="data")
        return cut

    def stop(self) -> None:
        self._is_stopped.set()

    def close(self) -> None:
        self._held.close()


def _connect(ray: Any, address: str, held: contextlib.ExitStack) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"cannot reach Ray; RAY_ADDRESS is {address!r}: {error}") from None
    held.callback(ray.shutdown)


@functools.cache
def _home_for_ray() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as this process, which remembers the first token that Ray reads or makes."""
    home = tempfile.TemporaryDirectory(prefix="pgsim-", ignore_cleanup_errors=True)
    atexit.register(home.cleanup)
    # Without this file Ray asks the clouds' metadata servers, even with usage statistics off.
    Path(home.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    if (token := Path.home() / _TOKEN).is_file():
        Path(home.name, _TOKEN).parent.mkdir()
        Path(home.name, _TOKEN).symlink_to(token)
    return home


def _start_local_cluster(ray: Any, held: contextlib.ExitStack) -> None:
    """It listens on loopback and asks no other machine for anything, by the source of Ray 2.61."""
    home = _home_for_ray().name
    settings = {
        "HOME": home,
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # A node that may join a cluster finds its address by a route to a public name server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # Ray read that last variable when it was imported.
    held.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    held.callback(ray.shutdown)
    with patch.dict(os.environ, settings):
        ray.init(
            "local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            resources={"TPU": 0},  # It would ask a metadata server about any that it found.
            _temp_dir=home,
        )


def _run_and_pack(
    job: Job, environment: Mapping[str, str], limits: Limits
) -> tuple[bytes, Cut | None]:
    # Ray hides the devices from a task that has asked for none, the simulated ones too.
    inherited = {
        name: text for name, text in os.environ.items() if not name.endswith("VISIBLE_DEVICES")
    }
    packed = io.BytesIO()
    with tempfile.TemporaryDirectory(prefix="pgsim-trial-") as folder:
        with contextlib.closing(LocalRunner({**inherited, **environment})) as runner:
            cut = runner.run(job, Path(folder), limits)
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(folder, arcname=".")
    return packed.getvalue(), cut

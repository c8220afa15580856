"""Follows the Python processes that Ray starts. It needs no torch, so it can start with them."""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from pgsim.rank.importing import once_imported
from pgsim.rank.recording import witness
from pgsim.record import events
from pgsim.record.log import log

_ACTOR_LOADER = "ray._private.function_manager"
_THREAD_RUNNER = "ray.train.v2._internal.execution.worker_group.thread_runner"
# The actors in these modules only manage others, except for the one that trains.
_MANAGERS = ("ray.train.", "ray.data._internal.cluster_autoscaler.")
_TRAINER = "RayTrainWorker"


def follow_ray(folder: str, script: str) -> None:
    """`folder` is Ray's package, and `script` is the file of it that this process runs."""
    if not script.endswith("_worker.py"):
        _mark_as_cluster()
        return
    witness.Launcher.folders = (os.path.join(folder, ""),)
    once_imported(_ACTOR_LOADER, _follow_actors)
    once_imported(_THREAD_RUNNER, _follow_training_thread)


def _mark_as_cluster() -> None:
    """The clock then lets all of this process's waits end late."""
    # A launch script may have dropped the preloaded library.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).pgsim_mark_as_cluster()


def _follow_actors() -> None:
    loader = sys.modules[_ACTOR_LOADER].FunctionActorManager
    load = loader.load_actor_class

    @functools.wraps(load)
    def load_actor_class(self: object, job: object, actor: Any) -> Any:
        if actor.module_name.startswith(_MANAGERS) and actor.class_name != _TRAINER:
            _mark_as_cluster()
        return load(self, job, actor)

    loader.load_actor_class = load_actor_class


def _follow_training_thread() -> None:
    """Ray Train runs the job on a thread of its own, and catches whatever that raises."""
    runner = sys.modules[_THREAD_RUNNER].ThreadRunner
    run = runner.run

    @functools.wraps(run)
    def run_watched(self: object, target: Callable[[], object]) -> Any:
        @functools.wraps(target)
        def train() -> object:
            witness.Launcher.training_thread = threading.get_ident()
            try:
                result = target()
            except BaseException as error:
                witness.log_exception(error, uncaught=True)
                raise
            finally:
                witness.Launcher.training_thread = None
            log(events.Returned())
            return result

        return run(self, train)

    runner.run = run_watched

"""Tells the job's clock what only a process that uses torch knows."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
from pathlib import Path

from pgsim._boot.sitecustomize import job_folder
from pgsim.native.extension import Extension

_HEARTBEAT_LIMITS = ("TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC", "TORCH_HCCL_HEARTBEAT_TIMEOUT_SEC")
STACKS_SIGNAL = signal.SIGRTMAX - 4


def follow_job() -> None:
    stacks = os.open(Path(job_folder(), "stacks"), os.O_WRONLY | os.O_APPEND)
    faulthandler.register(STACKS_SIGNAL, stacks, all_threads=True)
    # torchrun's agent sleeps for 100 ms at a time, and only looks at its ranks in between.
    if _is_launcher():
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).pgsim_thread_only_polls()


def _is_launcher() -> bool:
    words = [Path(word).name for word in sys.orig_argv[1:3]]
    return "RANK" not in os.environ and not {
        "torchrun",
        "torch.distributed.run",
        "accelerate",
    }.isdisjoint(words)


def protect_heartbeats(extension: Extension) -> None:
    """A watchdog has to tick between any two looks of its monitor."""
    for name in _HEARTBEAT_LIMITS:
        if (seconds := os.environ.get(name, "")).isdecimal() and int(seconds):
            extension.limit_leaps(min(int(seconds), 60) / 3)

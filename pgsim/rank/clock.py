"""Tells the job's clock what only a process that uses torch knows."""

import contextlib
import ctypes
import faulthandler
import os
import sys
from pathlib import Path

from pgsim.native.extension import Extension
from pgsim.rank.wrapping import around
from pgsim.record.folder import STACKS_SIGNAL
from pgsim.record.log import own_run
from pgsim.vendors import VENDORS

_LAUNCHERS = {"torchrun", "torch.distributed.run", "accelerate"}
_OWN_LAUNCHER = "PGSIM_LAUNCHER_SERVES_ALL_HOSTS"


def follow_job() -> None:
    stacks = os.open(own_run().stacks, os.O_WRONLY | os.O_APPEND)
    faulthandler.register(STACKS_SIGNAL, stacks, all_threads=True)
    _serve_stacks_once_a_rank(stacks)
    # A launcher only looks at its ranks between its short waits, and does not count them.
    if _is_launcher():
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).pgsim_mark_as_launcher()


def _serve_stacks_once_a_rank(stacks: int) -> None:
    """csrc/preload/process/stack_samples.cpp then logs them whenever the job stalls."""
    from torch.distributed import distributed_c10d

    log = bytes(own_run().events)

    def serve() -> None:
        # A launch script may have dropped the preloaded library.
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).pgsim_serve_stacks(log, STACKS_SIGNAL, stacks)

    def serve_if_forked_by_launcher() -> None:
        if _OWN_LAUNCHER in os.environ and "PGSIM_LAUNCHED" not in os.environ:
            serve()

    def joining(*_: object, **__: object) -> contextlib.AbstractContextManager[None]:
        serve()
        return contextlib.nullcontext()

    if os.environ.get("PGSIM_LAUNCHED", "").endswith(f"@{os.getpid()}"):
        serve()
    os.register_at_fork(after_in_child=serve_if_forked_by_launcher)
    around(distributed_c10d, "init_process_group", joining)


def _is_launcher() -> bool:
    words = {Path(word).name for word in sys.orig_argv[1:3]}
    return "RANK" not in os.environ and (_OWN_LAUNCHER in os.environ or bool(words & _LAUNCHERS))


def protect_heartbeats(extension: Extension) -> None:
    """A watchdog has to tick between any two looks of its monitor."""
    for name in filter(None, (vendor.heartbeat_variable for vendor in VENDORS)):
        if (seconds := os.environ.get(name, "")).isdecimal() and int(seconds):
            extension.limit_leaps(min(int(seconds), 60) / 3)

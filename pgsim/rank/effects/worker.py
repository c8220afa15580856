"""The faults that a rank's own moment sets off, and that strike a process under it."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from pgsim.native.extension import Fields

if TYPE_CHECKING:
    import psutil

# The name that torch gives to a DataLoader's workers.
_DATA_WORKER = "pt_data_worker"
_SERVICES = ("multiprocessing.resource_tracker", "multiprocessing.forkserver", "torch_shm_manager")


def strike_worker(fault: Fields, confirm: Callable[[], None]) -> None:
    """With no worker the fault is not confirmed, and waits for its next match."""
    if (worker := _find_worker()) is None:
        return
    confirm()
    stalls = fault["then"] == "blocks"
    _send(worker, signal.SIGSTOP if stalls else fault["signal"])
    if stalls and fault["for"] is not None:
        timer = threading.Timer(fault["for"], _send, [worker, signal.SIGCONT])
        timer.daemon = True
        timer.start()


def _send(worker: "psutil.Process", number: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        worker.send_signal(number)


def _find_worker() -> "psutil.Process | None":
    """A DataLoader's if there is one, and the newest, as an abandoned loader's may live on."""
    import psutil

    found = []
    for child in psutil.Process(os.getpid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            is_loader = child.name() == _DATA_WORKER
            is_service = any(name in " ".join(child.cmdline()) for name in _SERVICES)
            if child.status() != psutil.STATUS_ZOMBIE and (is_loader or not is_service):
                found.append((is_loader, child.create_time(), child.pid, child))
    return max(found)[-1] if found else None

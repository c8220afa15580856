"""Frees a thread that waits for a device, by ending the collectives that the device is stuck on."""

import atexit
import contextlib
import functools
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

Abort = Callable[[], object]

# Work that is still there after this long counts as stuck.
_SECONDS_TO_FINISH = 0.5

withholding: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""Backends under `simulate_timeout()`. A wait for their work blocks though the device is idle."""
hands_on: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""The backends of SimulatedProcessGroups, of which torch keeps no list."""
_helpers: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()


def rank() -> int | None:
    dist = sys.modules.get("torch.distributed")
    is_initialized = getattr(dist, "is_initialized", None)
    return dist.get_rank() if dist and is_initialized and is_initialized() else None


def aborts_for_stuck_devices() -> list[Abort]:
    """Empty if the devices finish what they have been given. It takes up to half a second."""
    if (npu := _initialised("torch_npu.npu")) is not None:
        stuck = _stuck_devices(npu, npu.memory_reserved)
        return [functools.partial(npu.stop_device, index) for index in stuck]
    backends, cuda = _nccl_backends(), _initialised("torch.cuda")
    if not backends or cuda is None:
        return []
    is_stuck = bool(_stuck_devices(cuda, sys.modules["torch"]._C._cuda_hasPrimaryContext))
    return [backend.abort for backend in backends if is_stuck or backend in withholding]


def start_together(calls: list[Abort]) -> list[threading.Thread]:
    """One call can wait for another communicator's stuck work, so none may wait its turn."""
    threads = [threading.Thread(target=c, name="pgsim.timeout helper", daemon=True) for c in calls]
    for thread in threads:
        thread.start()
        _helpers.add(thread)
    return threads


@atexit.register
def _let_helpers_return() -> None:
    """A thread that comes back from torch while Python is exiting aborts the process."""
    for thread in list(_helpers):
        thread.join(1)


def _initialised(name: str) -> Any:
    module = sys.modules.get(name)
    return module if getattr(module, "is_initialized", bool)() else None


def _stuck_devices(module: Any, is_in_use: Callable[[int], object]) -> list[int]:
    def finish_work(index: int) -> None:
        # A device that has failed raises, and so holds nobody up.
        with contextlib.suppress(RuntimeError):
            # To synchronise an unused device would make a context on it.
            if is_in_use(index):
                module.synchronize(index)

    indices = range(module.device_count())
    probes = start_together([functools.partial(finish_work, index) for index in indices])
    deadline = time.monotonic() + _SECONDS_TO_FINISH
    for probe in probes:
        probe.join(max(deadline - time.monotonic(), 0))
    return [index for index in indices if probes[index].is_alive()]


def _nccl_backends() -> list[Any]:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    groups = list(c10d._world.pg_map) if c10d and hasattr(c10d, "_world") else []
    backends = [group._get_backend(device) for group in groups for device in group._device_types]
    backends += hands_on
    unwrapped = {id(b := getattr(backend, "wrapped_pg", backend)): b for backend in backends}
    return [backend for backend in unwrapped.values() if "nccl" in backend.name()]

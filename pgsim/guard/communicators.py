"""Frees a thread that waits for a device, by ending the collectives that the device is stuck on."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any


def current_npu() -> int | None:
    """It has to be asked on the guarded thread."""
    npu = getattr(sys.modules.get("torch_npu"), "npu", None)
    return npu.current_device() if npu is not None and npu.is_initialized() else None


def rank() -> int | None:
    dist = sys.modules.get("torch.distributed")
    is_initialized = getattr(dist, "is_initialized", None)
    return dist.get_rank() if dist and is_initialized and is_initialized() else None


def aborts(npu: int | None) -> list[Callable[[], object]]:
    found: list[Callable[[], object]] = [backend.abort for backend in _nccl_backends()]
    if npu is not None:
        found.append(functools.partial(sys.modules["torch_npu"].npu.stop_device, npu))
    return found


def start_together(calls: list[Callable[[], object]]) -> None:
    """One abort can wait for another communicator's stuck work, so none may wait its turn."""
    for call in calls:
        threading.Thread(target=call, name="pgsim.timeout abort", daemon=True).start()


def _nccl_backends() -> list[Any]:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    groups = list(c10d._world.pg_map) if c10d and hasattr(c10d, "_world") else []
    backends = [group._get_backend(device) for group in groups for device in group._device_types]
    if (module := sys.modules.get("pgsim.rank.simulation")) and module.Simulation.current:
        backends += module.Simulation.current.hands_on_backends
    unwrapped = {id(b := getattr(backend, "wrapped_pg", backend)): b for backend in backends}
    return [backend for backend in unwrapped.values() if "nccl" in backend.name()]

"""Starts the race check, and tells it of what no operator or stand-in sees."""

import atexit
import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from pgsim.base.paths import BOOT_FOLDER
from pgsim.native.extension import RaceCheck
from pgsim.rank.recording import witness
from pgsim.rank.simulation import Simulation

# They take a tensor's values with no operator. The last is how torch.save and pickle begin.
_DIRECT_READS = {"tolist": "tolist", "numpy": "numpy", "__reduce_ex__": "save"}


def check_races(simulation: Simulation) -> None:
    check = simulation.extension.RaceCheck(
        [os.fsencode(folder) for folder in (*witness.OWN_FOLDERS, str(BOOT_FOLDER))],
        [os.fsencode(folder) for folder in witness.framework_folders()],
        os.fsencode(witness.STANDARD_LIBRARY),
    )
    atexit.register(check.stop_reading_stacks)
    torch.get_device_module(simulation.vendor.device)._lazy_call(torch.ops.pgsim.follow_allocator)
    _wrap(torch.autograd, "_engine_run_backward", check.lending_stack)
    # A blocking wait polls with the GIL released, and a storage is allocated with it held.
    _wrap(torch.distributed.Work, "wait", lambda method: check.with_queries(method, True))
    _wrap(torch.UntypedStorage, "resize_", lambda method: check.with_queries(method, False))
    for name, op in _DIRECT_READS.items():
        _wrap(torch.Tensor, name, functools.partial(_reading, check, op))


def _wrap(owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
    setattr(owner, name, wrapper(getattr(owner, name)))


def _reading(check: RaceCheck, op: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def read(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        check.note_host_read(self, op)
        return method(self, *args, **kwargs)

    return read

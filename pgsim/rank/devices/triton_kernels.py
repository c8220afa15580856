"""Runs Triton's interpreter on the device's own memory, and tells the race check what it touched.

By itself it would copy each argument's whole storage to the host and back. That is a wait which the
job never asked for, and a write over whatever other streams had put in the rest of the storage.
"""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pgsim.rank.importing import once_imported
from pgsim.rank.wrapping import around

_INTERPRETER = "triton.runtime.interpreter"


class _Touched(threading.local):
    """By the kernel that this thread runs: where each range of bytes begins and ends, in turn."""

    def __init__(self) -> None:
        self.reads: list[int] = []
        self.writes: list[int] = []

    def add(self, pointers: Any, mask: Any, *, writes: bool) -> contextlib.nullcontext[None]:
        import numpy

        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        active = numpy.broadcast_to(True if mask is None else mask.data, pointers.data.shape)
        addresses = numpy.unique(pointers.data[active.astype(bool)])
        ranges = self.writes if writes else self.reads
        for run in numpy.split(addresses, numpy.flatnonzero(numpy.diff(addresses) > width) + 1):
            ranges += [int(run[0]), int(run[-1]) + width] if run.size else []
        return contextlib.nullcontext()


_touched = _Touched()


def interpret_in_place() -> None:
    once_imported(_INTERPRETER, _hook_interpreter)


def _hook_interpreter() -> None:
    executor = sys.modules[_INTERPRETER].GridExecutor
    executor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
    executor._restore_args_dev = lambda *_: None
    around(executor, "__call__", _launching)
    add = _touched.add
    accesses: dict[str, Callable[..., contextlib.nullcontext[None]]] = {
        "create_masked_load": lambda _, to, mask, *__: add(to, mask, writes=False),
        "create_masked_store": lambda _, to, __, mask, *___: add(to, mask, writes=True),
        "create_atomic_cas": lambda _, to, *__: add(to, None, writes=True),
        "create_atomic_rmw": lambda _, __, to, ___, mask, *____: add(to, mask, writes=True),
    }
    for name, access in accesses.items():
        around(sys.modules[_INTERPRETER].InterpreterBuilder, name, access)


@contextlib.contextmanager
def _launching(executor: Any, /, *_: object, **__: object) -> Iterator[None]:
    _touched.reads, _touched.writes = [], []
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        yield
        return
    torch.ops.pgsim.wait_for_kernel()
    yield
    torch.ops.pgsim.note_kernel(executor.fn.__name__, _touched.reads, _touched.writes)

"""Ends a forked rank by Python's own exit, less the teardown of torch's modules if none can tell.

That teardown takes a second, and copies most of the memory that the ranks share. The script's own
modules are always torn down, and every exit handler runs but those that take kernels off the lists
of torch and the vendor.
"""

import atexit
import contextlib
import ctypes
import fcntl
import functools
import gc
import io
import os
import sys
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterator
from typing import NoReturn

from pgsim.record.log import own_run

# Python's exit copies many of the pages that the ranks share, so many ranks take turns.
_EXITS_AT_ONCE = 8
# The wait for a turn has a limit, as one rank's exit may itself wait for another's.
_SECONDS_TO_WAIT_PER_RANK = 2

_LIBRARY = "torch.library"

_parents_packages: set[str] = set()


@contextlib.contextmanager
def importing_for_ranks() -> Iterator[None]:
    """The packages that the block imports are those that a rank may leave standing."""
    before = {*map(_package_of, sys.modules), *sys.stdlib_module_names, "__mp_main__"}
    yield
    _parents_packages.update({"pgsim", *set(map(_package_of, sys.modules)) - before})


def run_and_exit(program: Callable[[], int], world_size: int) -> NoReturn:
    import torch.distributed as dist

    from pgsim.rank.simulation import Simulation

    simulation, pid = Simulation.current, os.getpid()
    assert simulation is not None
    first_object: list[object] = []
    deregistrations: list[Callable[[], object]] = []
    status, is_quick = 1, False

    def is_at_rest() -> bool:
        return os.getpid() == pid and not simulation.hardware and simulation.devices_are_idle

    # It runs after the script's own handlers, which may need the other ranks, and before torch's.
    @atexit.register
    def begin_exit() -> None:
        if status == 0 and is_at_rest():
            if world_size > _EXITS_AT_ONCE:
                _wait_for_a_turn(world_size * _SECONDS_TO_WAIT_PER_RANK)
            deregistrations.extend(_detach_deregistrations())

    try:
        status = program()
        # Python's exit begins with these two, and they may change what is left to do.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        is_quick = (
            is_at_rest() and not dist.is_initialized() and not _needs_whole_teardown(first_object)
        )
        for deregister in [] if is_quick else deregistrations:
            deregister()
    finally:
        if is_quick:
            _leave_parents_modules_standing()
            ctypes.CDLL(None).pgsim_waive_framework_destructors()
        else:
            gc.unfreeze()
    sys.exit(status)


def _package_of(module: str) -> str:
    return module.partition(".")[0]


def _detach_deregistrations() -> list[Callable[[], object]]:
    """The exit handlers of each `torch.library.Library`, in the order that Python runs them."""
    calls: list[Callable[[], object]] = []
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        match finalizer.peek():
            case _, function, args, keywords if getattr(function, "__module__", "") == _LIBRARY:
                finalizer.detach()
                calls.append(functools.partial(function, *args, **keywords))
    return calls[::-1]


def _needs_whole_teardown(first_object: object) -> bool:
    """An object of the rank's that has a finaliser may be held by one of torch's modules."""
    if _uses_nanobind():
        return True
    # Those from before the fork are frozen, and so are not listed.
    objects = gc.get_objects()
    has_frozen_its_own = not any(item is first_object for item in objects)
    kinds = {kind for kind in set(map(type, objects)) if _has_finaliser(kind)}
    return has_frozen_its_own or any(type(item) in kinds and _is_open(item) for item in objects)


def _uses_nanobind() -> bool:
    """At exit it reports each of its objects that is still alive as a leak."""
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))
    get_dict = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(
        ("PyInterpreterState_GetDict", ctypes.pythonapi)
    )
    shared_state = ctypes.cast(get_dict(interpreter()), ctypes.py_object).value
    return any(str(key).startswith("__nb_internals") for key in shared_state)


def _has_finaliser(kind: type) -> bool:
    return any("__del__" in vars(base) for base in kind.__mro__)


def _is_open(item: object) -> bool:
    if isinstance(item, types.GeneratorType):
        return item.gi_frame is not None
    with contextlib.suppress(Exception):
        return not (isinstance(item, io.IOBase) and item.closed)
    return True


def _leave_parents_modules_standing() -> None:
    """Python empties the modules that are still listed and alive, so all are kept alive."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(sys.modules.values())))
    for name in list(sys.modules):
        if _package_of(name) in _parents_packages:
            del sys.modules[name]


def _wait_for_a_turn(seconds: float) -> None:
    """A turn is a lock on one byte of a file of the job's, and ends with the process."""
    give_up = time.monotonic() + seconds
    with contextlib.suppress(OSError):
        file = os.open(own_run().job_file, os.O_WRONLY)
        while time.monotonic() < give_up:
            for byte in range(_EXITS_AT_ONCE):
                with contextlib.suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
                    return
            time.sleep(0.1)

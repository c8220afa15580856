"""Ends a forked rank without tearing down the modules that the launcher imported.

That teardown costs more than a small job, and copies most of the memory that the ranks share.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading


def exit_quickly_if_safe(status: int) -> None:
    """Returns if a group or a device is still at work, as a real exit would then wait or warn."""
    import torch.distributed as dist

    from pgsim.rank.simulation import Simulation

    simulation = Simulation.current
    assert simulation is not None
    threading._shutdown()  # type: ignore[attr-defined]
    if dist.is_initialized() or simulation.hardware or not simulation.devices_are_idle:
        return
    atexit._run_exitfuncs()
    # Objects from before the fork are frozen, so these are the script's own.
    files = [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
    del sys.modules["__main__"]
    gc.collect()
    for file in reversed(files):
        with contextlib.suppress(Exception):
            file.flush() if file in (sys.stdout, sys.stderr) or _is_standard(file) else file.close()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]
    ctypes.CDLL(None).fflush(None)
    os._exit(status)


def _is_standard(file: io.IOBase) -> bool:
    with contextlib.suppress(OSError, ValueError):
        return file.fileno() <= 2
    return False

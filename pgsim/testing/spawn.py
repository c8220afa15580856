"""`pgsim.spawn`: a function as the job. spawned_rank.py is the other half."""

import dataclasses
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cloudpickle

from pgsim.base.errors import UsageError
from pgsim.base.paths import SPAWNED_RANK_SCRIPT
from pgsim.base.values import shown
from pgsim.job.request import make_request
from pgsim.job.supervisor import run_request
from pgsim.record.spawned import SpawnedCall
from pgsim.report.run import Run


def spawn(
    function: Callable[..., object], *, world_size: int, args: Sequence[object] = (), **options: Any
) -> Run:
    """Calls `function(rank, *args)` on each rank, as `pgsim run -n` would start it.

    What it returns is in `run.ranks[i].value`. The options are those of `pgsim.run`.
    """
    __tracebackhide__ = True  # pytest would print the arguments, which may hold secrets.
    return run_function(function, args, world_size=world_size, **options)


def run_function(
    function: Callable[..., object],
    args: Sequence[object],
    /,
    *,
    echo: bool = False,
    check: bool = True,
    modules: Iterable[str] = (),
    **options: Any,
) -> Run:
    """`modules` names others than the function's own that the ranks will need."""
    __tracebackhide__ = True
    if not callable(function):
        raise UsageError(f"the function is {shown(function)}; expected one that takes the rank")
    if options["world_size"] is None:
        raise UsageError("world_size is None; expected the number of ranks")
    request = make_request([SPAWNED_RANK_SCRIPT], **options)
    try:
        call = cloudpickle.dumps((function, tuple(args)))
    except Exception as error:
        raise UsageError(f"{shown(function)} cannot be sent to the ranks: {error}") from error
    tests = _test_files([getattr(function, "__module__", ""), *modules])
    parcel = SpawnedCall(list(map(os.path.abspath, sys.path)), tests, call)
    request = dataclasses.replace(request, spawned_call=pickle.dumps(tuple(parcel)))
    return run_request(request, echo=echo, check=check, loads_values=True)


def _test_files(names: Iterable[str]) -> dict[str, str]:
    """The modules that pytest has imported, and that may not be found by their names."""
    modules = filter(None, map(sys.modules.get, names))
    return {m.__name__: str(m.__file__) for m in modules if "@pytest_ar" in vars(m)}

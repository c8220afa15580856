"""Says what kind of failure an exception stands for, by its class and by where it was raised."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from types import TracebackType

from pgsim.base.paths import PACKAGE_FOLDER
from pgsim.record.events import Origin

_GUARD = os.path.join(PACKAGE_FOLDER, "guard", "")
_WAITS = (".wait(", ".monitored_barrier(")
_POLLS = {"is_completed", "query"}


def origin_of(error: BaseException) -> Origin:
    """A wrapped error counts as what it wraps."""
    return next(filter(None, map(_origin_of_one, _chain_of(error))), "own")


def failed_assertion(error: BaseException) -> BaseException | None:
    """It may be one that the error interrupted, as in a `finally` block."""
    pytest = sys.modules.get("pytest")
    kinds = (AssertionError, pytest.fail.Exception) if pytest else (AssertionError,)
    return next((link for link in _chain_of(error) if isinstance(link, kinds)), None)


def _chain_of(error: BaseException) -> Iterator[BaseException]:
    chain = [error]
    for link in chain:
        yield link
        members = link.exceptions if type(link).__name__.endswith("ExceptionGroup") else ()  # type: ignore[attr-defined]
        for earlier in (link.__cause__, link.__context__, *members):
            if earlier is not None and not any(earlier is known for known in chain):
                chain.append(earlier)


def _origin_of_one(error: BaseException) -> Origin | None:
    if isinstance(error, KeyboardInterrupt):
        return "interrupt"
    if (trace := error.__traceback__) is None:
        return None
    while trace.tb_next:
        trace = trace.tb_next
    code = trace.tb_frame.f_code
    is_native = not _is_raise_statement(trace)
    is_torchs = is_native or f"{os.sep}torch{os.sep}distributed{os.sep}" in code.co_filename
    if is_torchs and _is_any(error, "DistStoreError", "DistNetworkError"):
        return "store"
    if is_torchs and _is_any(error, "DistError"):
        return "wait"
    # Gloo raises plain RuntimeErrors.
    line = linecache.getline(code.co_filename, trace.tb_lineno)
    if is_native and type(error) is RuntimeError and any(wait in line for wait in _WAITS):
        return "wait"
    is_own_watchdog = not is_native and not _POLLS.isdisjoint(code.co_names)
    if isinstance(error, TimeoutError):
        return "wait" if is_own_watchdog or code.co_filename.startswith(_GUARD) else "deadline"
    return "deadline" if is_own_watchdog else None


def _is_raise_statement(trace: TracebackType) -> bool:
    import opcode

    return trace.tb_frame.f_code.co_code[trace.tb_lasti] == opcode.opmap["RAISE_VARARGS"]


def _is_any(error: BaseException, *names: str) -> bool:
    distributed = sys.modules.get("torch.distributed")
    return any(isinstance(error, getattr(distributed, name, ())) for name in names)

"""`pgsim.timeout`: a deadline for a block or a function, which also frees a wait for a device."""

import functools
import inspect
import numbers
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from types import FrameType, TracebackType
from typing import Any, ParamSpec, TypeVar

from pgsim.errors import UsageError
from pgsim.faults.values import MAX_SECONDS, shown
from pgsim.guard.watch import Limit, Watch, run_uninterrupted

P = ParamSpec("P")
R = TypeVar("R")


class timeout:
    """Raises TimeoutError in the block or function once `seconds` have passed.

    If the thread has not noticed within half a second and `abort` is set, the process's NCCL
    communicators are aborted, or its NPU is stopped. If the block still runs `grace` seconds after
    the limit, every thread's stack is printed, and with `kill` the process gets SIGKILL.
    """

    def __init__(
        self,
        seconds: float | timedelta,
        name: str | None = None,
        *,
        abort: bool = True,
        grace: float | timedelta = 5,
        kill: bool = False,
    ) -> None:
        self._is_named = name is not None
        self._limit = Limit(
            _seconds("seconds", seconds), name or "a block", abort, _seconds("grace", grace), kill
        )
        self._watches: dict[int, list[Watch]] = {}

    def __enter__(self) -> "timeout":
        run_uninterrupted(self._begin)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        run_uninterrupted(functools.partial(self._end, raised))

    def _begin(self) -> None:
        watch = Watch(self._limit, _is_guard_code)
        self._watches.setdefault(threading.get_ident(), []).append(watch)

    def _end(self, raised: BaseException | None) -> None:
        watches = self._watches[threading.get_ident()]
        watch = watches.pop()
        if not watches:
            del self._watches[threading.get_ident()]
        watch.end(raised)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        lazy = (
            inspect.iscoroutinefunction,
            inspect.isgeneratorfunction,
            inspect.isasyncgenfunction,
        )
        if any(test(function) for test in lazy):
            raise UsageError(
                f"{shown(function)} returns before its body runs, so there is nothing to guard; "
                "put `with pgsim.timeout(...)` round the code that runs it"
            )
        guard = timeout(self._limit.seconds)
        name = self._limit.name if self._is_named else getattr(function, "__name__", "a function")
        guard._limit = replace(self._limit, name=name)

        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            with guard:
                return function(*args, **kwargs)

        return guarded


def _seconds(name: str, value: object) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, numbers.Real) or not 0 < float(seconds) <= MAX_SECONDS:
        raise UsageError(
            f"{name} is {shown(value)}; expected a number of seconds or a timedelta, above zero "
            "and up to 365 days"
        )
    return float(seconds)


def _is_guard_code(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code in (timeout.__enter__.__code__, timeout.__exit__.__code__):
            return True
        frame = frame.f_back
    return False


def __getattr__(name: str) -> Any:
    """InternEvo's names. They read the environment, so only their users load them."""
    if name not in ("llm_timeout", "LLM_NCCL_TIMEOUT", "Timeout"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pgsim.guard import internevo

    return getattr(internevo, name)

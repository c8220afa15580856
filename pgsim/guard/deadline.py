"""A deadline for a block or a function, which also frees a wait for a device."""

import contextlib
import functools
import inspect
import numbers
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType, TracebackType
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

from pgsim.base.errors import UsageError
from pgsim.base.values import MAX_SECONDS, shown
from pgsim.guard.tasks import GuardedTask
from pgsim.guard.watch import Limit, Watch, run_uninterrupted

P = ParamSpec("P")
R = TypeVar("R")

_CONTEXT_MANAGER_CODE = [
    decorate(cast(Any, print)).__code__
    for decorate in (contextlib.contextmanager, contextlib.asynccontextmanager)
]
_LAZY_RESULTS = (
    *(GeneratorType, CoroutineType, AsyncGeneratorType),
    *(contextlib.ContextDecorator, contextlib.AsyncContextDecorator),
)


class timeout:
    """Raises TimeoutError in the block or function once `seconds` have passed.

    If the thread cannot take the error because it waits for a stuck device, and `abort` is set,
    the process's NCCL communicators are aborted, or its NPU is stopped. If the block still runs
    `grace` seconds after the limit, every thread's stack is printed, and with `kill` the process
    gets SIGKILL.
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
        self._watches: dict[object, list[Watch]] = {}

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
        self._watches.setdefault(_caller(), []).append(watch)

    def _end(self, raised: BaseException | None) -> None:
        # An asynchronous generator's block may end in another task than the one that began it.
        caller = _caller() if _caller() in self._watches else next(iter(self._watches))
        watches = self._watches[caller]
        watch = watches.pop()
        if not watches:
            del self._watches[caller]
        watch.end(raised)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        is_context_manager = getattr(function, "__code__", None) in _CONTEXT_MANAGER_CODE
        if _is_lazy(function) or is_context_manager:
            _refuse_lazy(function)
        # Another decorator may run a generator or a coroutine to its end, or just pass it on.
        wraps_lazy = _is_lazy(inspect.unwrap(function))
        guard = timeout(self._limit.seconds)
        name = self._limit.name if self._is_named else getattr(function, "__name__", "a function")
        guard._limit = replace(self._limit, name=name)

        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            with guard:
                result = function(*args, **kwargs)
            if wraps_lazy and isinstance(result, _LAZY_RESULTS):
                _refuse_lazy(function)
            return result

        return guarded


def _caller() -> object:
    """The tasks of one thread may leave their blocks in any order."""
    return threading.get_ident(), GuardedTask.current()


def _is_lazy(function: object) -> bool:
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return any(test(function) for test in tests)


def _refuse_lazy(function: object) -> NoReturn:
    raise UsageError(
        f"{shown(function)} returns before its body runs, so there is nothing to guard; put "
        "`with pgsim.timeout(...)` inside it, or round the code that runs it"
    )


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

"""The asyncio task in which a guard was entered."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


@dataclass(unsafe_hash=True)
class GuardedTask:
    _task: "asyncio.Task[Any]"
    _earlier_cancellations: int = field(compare=False)
    _has_cancelled: bool = field(default=False, compare=False)

    @classmethod
    def current(cls) -> "GuardedTask | None":
        """A program that has not imported asyncio has no task."""
        try:
            task = sys.modules["asyncio"].current_task()
        except (KeyError, AttributeError, RuntimeError):
            return None
        # Python 3.10 does not count a task's cancellations.
        return None if task is None else cls(task, getattr(task, "cancelling", int)())

    @property
    def is_running(self) -> bool:
        """As opposed to awaiting. Any thread may ask."""
        return sys.modules["asyncio"].current_task(self._task.get_loop()) is self._task

    def call_in_loop(self, function: Callable[[], None]) -> bool:
        """Returns False if the loop has been closed."""
        try:
            self._task.get_loop().call_soon_threadsafe(function)
        except RuntimeError:
            return False
        return True

    def cancel(self) -> None:
        self._has_cancelled = self._task.cancel()

    def withdraw_cancellation(self, raised: BaseException | None) -> bool:
        """Returns whether `raised` is the guard's cancellation, and nobody else's as well."""
        if not self._has_cancelled:
            return False
        is_only_ours = getattr(self._task, "uncancel", int)() <= self._earlier_cancellations
        return is_only_ours and isinstance(raised, sys.modules["asyncio"].CancelledError)

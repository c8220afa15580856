"""One use of a guard: a deadline on one thread, and the ways to make that thread notice it."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar

from pgsim.guard import communicators
from pgsim.guard.last_resort import LastResort
from pgsim.guard.tasks import GuardedTask
from pgsim.guard.waits import is_in_host_call

# It is ignored by default, so one that arrives late does no harm.
_INTERRUPT = signal.SIGURG
# A thread that has not noticed by then is in a wait that a signal does not end.
_SECONDS_TO_NOTICE = 0.25
# A task that its loop has not cancelled by then may be blocking that loop.
_SECONDS_TO_CANCEL = 0.05


@dataclass(frozen=True)
class Limit:
    seconds: float
    name: str
    abort: bool
    grace: float
    kill: bool


class _Flag:
    """An Event for one wait. Event.set deadlocks if a signal handler or an error interrupts it."""

    def __init__(self) -> None:
        self.is_set = False
        self._unset = threading.Lock()
        self._unset.acquire()

    def set(self) -> None:
        self.is_set = True
        with contextlib.suppress(RuntimeError):
            self._unset.release()

    def wait(self, seconds: float) -> bool:
        return self._unset.acquire(timeout=seconds) or self.is_set


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.watches: list[Watch] = []
        """Those that are open, the outermost first."""
        self.gate = threading.RLock()
        """Held to send the thread an error, and by the thread while it must get none."""


_this_thread = _ThreadState()
os.register_at_fork(after_in_child=lambda: setattr(_this_thread, "gate", threading.RLock()))


def run_uninterrupted(step: Callable[[], None]) -> None:
    """An error that another thread sends lands before `step` or after it, never halfway."""
    with _this_thread.gate:
        step()


class Watch:
    """It must be made and ended under `run_uninterrupted`."""

    _previous_handler: ClassVar[Any] = None

    def __init__(self, limit: Limit, is_guard_code: Callable[[FrameType | None], bool]) -> None:
        self._limit = limit
        self._is_guard_code = is_guard_code
        self._thread = threading.get_ident()
        self._is_main = threading.current_thread() is threading.main_thread()
        self._task = GuardedTask.current()
        self._rank = communicators.rank()
        self._has_aborted = False
        self._error: TimeoutError | None = None
        self._expired = False
        self._noticed = _Flag()
        self._ended = _Flag()
        self._gate, self._nest = _this_thread.gate, _this_thread.watches

        self._last_resort = LastResort(limit.seconds + limit.grace, kill=limit.kill)
        if self._owns_handler():
            Watch._previous_handler = signal.signal(_INTERRUPT, Watch._on_interrupt)
        self._nest.append(self)
        threading.Thread(target=self._enforce, name="pgsim.timeout", daemon=True).start()

    def end(self, raised: BaseException | None) -> None:
        """Raises if time ran out, even if the block caught the error or never saw it."""
        ending = [self]
        if self._expired and not self._is_main and self in self._nest:
            # Its error may have landed at the start of an inner guard's exit, and skipped that.
            later = self._nest[self._nest.index(self) :]
            ending = [watch for watch in later if watch._task == self._task]
        for watch in ending:
            watch._disarm()
        if self._owns_handler():
            signal.signal(_INTERRUPT, Watch._previous_handler or signal.SIG_DFL)
        # An interrupt or an exit goes on its way. Any other error is taken as a symptom.
        is_symptom = isinstance(raised, Exception) and raised is not self._error
        if self._task is not None and self._task.withdraw_cancellation(raised):
            is_symptom = True
        if self._expired and (raised is None or is_symptom):
            raise TimeoutError(self._message()) from raised

    def _owns_handler(self) -> bool:
        # After a fork, the main thread may have watches from when it was another.
        return self._is_main and not any(watch._is_main for watch in self._nest)

    def _disarm(self) -> None:
        self._ended.set()
        self._noticed.set()
        self._last_resort.cancel()
        if self in self._nest:
            self._nest.remove(self)

    def _message(self) -> str:
        rank = communicators.rank() if self._rank is None else self._rank
        rank_text = os.environ.get("RANK", "0") if rank is None else rank
        aborted = "; its communicators were aborted to free it" if self._has_aborted else ""
        limit = self._limit
        return f"{limit.name} passed its limit of {limit.seconds:g} s on rank {rank_text}{aborted}"

    def _enforce(self) -> None:
        if self._ended.wait(self._limit.seconds):
            return
        if self._task is None:
            self._interrupt()
        else:
            self._interrupt_task(self._task)
        while self._limit.abort and not self._noticed.wait(_SECONDS_TO_NOTICE):
            if self._abort_if_waiting_for_device():
                return

    def _interrupt(self) -> None:
        with self._gate:
            if self._noticed.is_set:
                return
            self._expired = True
            if self._is_main:
                signal.pthread_kill(self._thread, _INTERRUPT)
            else:
                self._raise_in_thread(self._exception_class())

    def _interrupt_task(self, task: GuardedTask) -> None:
        """An error sent to the thread while the task awaits would land in the loop, or in another
        task. So the task is cancelled, unless it is the one that keeps the loop from doing that.
        """

        def cancel() -> None:
            with self._gate:
                if not self._noticed.is_set:
                    self._noticed.set()
                    task.cancel()

        with self._gate:
            self._expired = not self._ended.is_set
        if not task.call_in_loop(cancel):
            self._last_resort.cancel()  # The block was abandoned with its loop.
            self._noticed.set()
        while not self._noticed.wait(_SECONDS_TO_CANCEL):
            if task.is_running:
                self._interrupt()
                return

    def _abort_if_waiting_for_device(self) -> bool:
        """It must be in a call that can wait for a device, and a device must be stuck meanwhile."""
        frame = sys._current_frames().get(self._thread)
        if frame is None or is_in_host_call(frame):
            return frame is None
        aborts = communicators.aborts_for_stuck_devices()
        if not aborts or self._noticed.is_set:
            return False
        self._has_aborted = True
        communicators.start_together(aborts)
        return True

    @staticmethod
    def _on_interrupt(number: int, frame: FrameType | None) -> None:
        expired = [w for w in _this_thread.watches if w._expired and not w._noticed.is_set]
        due = [watch for watch in expired if watch._task is None or watch._task.is_running]
        if not expired and callable(Watch._previous_handler):
            Watch._previous_handler(number, frame)
        elif due and due[0]._is_guard_code(frame):
            # Raising here would skip a guard's own clean-up.
            retry = threading.Timer(0.01, signal.pthread_kill, (due[0]._thread, _INTERRUPT))
            retry.daemon = True
            retry.start()
        elif due:
            error = TimeoutError(due[0]._message())
            for watch in due:
                watch._error = error
                watch._noticed.set()
            raise error

    def _raise_in_thread(self, exception: type[BaseException]) -> None:
        pending = ctypes.py_object(exception)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), pending)

    def _exception_class(self) -> type[TimeoutError]:
        """Another thread can be sent only a class, which it instantiates when it notices."""

        def notice() -> None:
            self._noticed.set()
            # It may have landed at the start of the guard's own exit, which then never runs.
            self._last_resort.cancel()

        def initialise(error: TimeoutError) -> None:
            TimeoutError.__init__(error, self._message())
            run_uninterrupted(notice)

        return type("TimeoutError", (TimeoutError,), {"__init__": initialise})

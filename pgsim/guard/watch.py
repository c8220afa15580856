"""One use of a guard: a deadline on one thread, and the ways to make that thread notice it."""

import ctypes
import os
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar

from pgsim.guard import communicators
from pgsim.guard.last_resort import LastResort

# It is ignored by default, so one that arrives late does no harm.
_INTERRUPT = signal.SIGURG
# A thread that has not noticed by then is in a wait that a signal does not end.
_SECONDS_TO_NOTICE = 0.5


@dataclass(frozen=True)
class Limit:
    seconds: float
    name: str
    abort: bool
    grace: float
    kill: bool


class Watch:
    _on_main_thread: ClassVar[list["Watch"]] = []
    _previous_handler: ClassVar[Any] = None

    def __init__(self, limit: Limit, is_guard_code: Callable[[FrameType | None], bool]) -> None:
        self._limit = limit
        self._is_guard_code = is_guard_code
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._is_main = threading.current_thread() is threading.main_thread()
        self._npu = communicators.current_npu() if limit.abort else None
        self._rank = communicators.rank()
        self._has_aborted = False
        self._error: TimeoutError | None = None
        self._expired = False
        self._noticed = threading.Event()
        self._ended = threading.Event()
        self._lock = threading.RLock()  # Orders the interrupt with the end.

        self._last_resort = LastResort(limit.seconds + limit.grace, kill=limit.kill)
        if self._is_main:
            if not Watch._on_main_thread:
                Watch._previous_handler = signal.signal(_INTERRUPT, Watch._on_interrupt)
            Watch._on_main_thread.append(self)
        threading.Thread(target=self._enforce, name="pgsim.timeout", daemon=True).start()

    def end(self, raised: BaseException | None) -> None:
        """Raises if time ran out, even if the block caught the error or never saw it."""
        if self._pid == os.getpid():
            with self._lock:
                self._ended.set()
                self._noticed.set()
                if self._expired and not self._is_main:
                    self._raise_in_thread(None)
        self._last_resort.cancel()
        if self._is_main:
            Watch._on_main_thread.remove(self)
            if not Watch._on_main_thread:
                signal.signal(_INTERRUPT, Watch._previous_handler or signal.SIG_DFL)
        # An interrupt or an exit goes on its way. Any other error is taken as a symptom.
        is_symptom = isinstance(raised, Exception) and raised is not self._error
        if self._expired and (raised is None or is_symptom):
            raise TimeoutError(self._message()) from raised

    def _message(self) -> str:
        rank = communicators.rank() if self._rank is None else self._rank
        rank_text = os.environ.get("RANK", "0") if rank is None else rank
        aborted = "; its communicators were aborted to free it" * self._has_aborted
        limit = self._limit
        return f"{limit.name} passed its limit of {limit.seconds:g} s on rank {rank_text}{aborted}"

    def _enforce(self) -> None:
        if self._ended.wait(self._limit.seconds):
            return
        with self._lock:
            if self._ended.is_set():
                return
            self._expired = True
            if self._is_main:
                signal.pthread_kill(self._thread, _INTERRUPT)
            else:
                self._raise_in_thread(self._exception_class())
        if not self._noticed.wait(_SECONDS_TO_NOTICE) and self._limit.abort:
            aborts = communicators.aborts(self._npu)
            self._has_aborted = bool(aborts)
            communicators.start_together(aborts)

    @staticmethod
    def _on_interrupt(number: int, frame: FrameType | None) -> None:
        due = [w for w in Watch._on_main_thread if w._expired and not w._noticed.is_set()]
        if not due and callable(Watch._previous_handler):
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

    def _raise_in_thread(self, exception: type[BaseException] | None) -> None:
        pending = ctypes.py_object(exception) if exception else None
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), pending)

    def _exception_class(self) -> type[TimeoutError]:
        """Another thread can be sent only a class, which it instantiates when it notices."""

        def initialise(error: TimeoutError) -> None:
            TimeoutError.__init__(error, self._message())
            self._noticed.set()
            # It may have landed in the guard's own exit, which then never runs.
            self._last_resort.cancel()

        return type("TimeoutError", (TimeoutError,), {"__init__": initialise})

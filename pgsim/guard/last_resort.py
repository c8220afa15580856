"""Prints the stacks, and kills the process, from kernel timers: a stuck thread may hold the GIL."""

import ctypes
import faulthandler
import os
import signal
import threading

_STACKS_SIGNAL = signal.SIGRTMAX - 3
_SECONDS_TO_PRINT = 1
_STANDARD_ERROR = 2
_libc = ctypes.CDLL("librt.so.1", use_errno=True)


class _Event(ctypes.Structure):
    """struct sigevent. The zeros that follow the signal ask for it to be sent."""

    _fields_ = (("value", ctypes.c_void_p), ("signal", ctypes.c_int), ("rest", ctypes.c_int * 13))


class _Printer:
    """faulthandler's handler, for as long as any guard needs it."""

    lock = threading.RLock()
    users = 0

    @classmethod
    def acquire(cls) -> None:
        with cls.lock:
            faulthandler.register(_STACKS_SIGNAL, _STANDARD_ERROR, all_threads=True)
            cls.users += 1

    @classmethod
    def release(cls) -> None:
        with cls.lock:
            cls.users -= 1
            if not cls.users:
                faulthandler.unregister(_STACKS_SIGNAL)

    @classmethod
    def forget(cls) -> None:
        cls.lock, cls.users = threading.RLock(), 0
        faulthandler.unregister(_STACKS_SIGNAL)


os.register_at_fork(after_in_child=_Printer.forget)


class LastResort:
    def __init__(self, seconds: float, *, kill: bool) -> None:
        self._timers: list[ctypes.c_void_p] = []
        self._armed_in: int | None = os.getpid()
        _Printer.acquire()
        self._start_timer(_STACKS_SIGNAL, seconds)
        if kill:
            self._start_timer(signal.SIGKILL, seconds + _SECONDS_TO_PRINT)

    def _start_timer(self, number: int, seconds: float) -> None:
        timer, event = ctypes.c_void_p(), _Event(signal=number)
        if _libc.timer_create(1, ctypes.byref(event), ctypes.byref(timer)):  # CLOCK_MONOTONIC
            self.cancel()
            raise OSError(ctypes.get_errno(), "pgsim.timeout cannot create a timer")
        self._timers.append(timer)
        once = (ctypes.c_long * 4)(0, 0, *divmod(int(seconds * 1e9), 10**9))
        _libc.timer_settime(timer, 0, once, None)

    def cancel(self) -> None:
        # A forked child has none of its parent's timers, and their ids may be its own by now.
        if self._armed_in == os.getpid():
            self._armed_in = None
            for timer in self._timers:
                _libc.timer_delete(timer)
            _Printer.release()

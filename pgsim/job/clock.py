"""The job's clock, and the thread that leaps it. csrc/conductor does the work."""

import ctypes
import enum
import mmap
import os
import threading
from collections.abc import Callable

from pgsim.base.system_calls import memfd_create
from pgsim.native.libraries import Libraries
from pgsim.record import events
from pgsim.record.folder import RunFolder
from pgsim.record.log import log


class _News(enum.IntEnum):
    """As in csrc/conductor/holds.h."""

    PASSING = 0
    NOTE = 1
    DOUBT = 2
    REMARK = 3


_Tell = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_char_p)


class JobClock:
    """Leaving the `with` block stops the thread."""

    def __init__(self, libraries: Libraries, *, skips: bool, say: Callable[[str], None]) -> None:
        """`say` tells the user something while the job runs."""
        self._say = say
        self._library = ctypes.CDLL(str(libraries.conductor))
        self._skips = skips
        self._stop = ctypes.c_int32(0)
        self._thread: threading.Thread | None = None
        self._doubt: str | None = None
        self._file = memfd_create("pgsim-clock")
        os.ftruncate(self._file, self._library.pgsim_clock_page_size())
        self._offset = ctypes.c_int64.from_buffer(mmap.mmap(self._file, 0))
        self._library.pgsim_start_clock(ctypes.byref(self._offset))
        self._first_offset = self._offset.value

    def __enter__(self) -> "JobClock":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.value = 1
        if self._thread:
            self._thread.join()
        os.close(self._file)

    @property
    def environment(self) -> dict[str, str]:
        """A job with a real clock keeps that of the job that it is part of, if there is one."""
        return {"PGSIM_CLOCK": f"/proc/{os.getpid()}/fd/{self._file}"} if self._skips else {}

    @property
    def skipped_seconds(self) -> float:
        return (self._offset.value - self._first_offset) / 1e9

    def conduct(
        self, folder: RunFolder, root: int, deadline: float, on_hang: Callable[[], None]
    ) -> None:
        """Follows the descendants of `root`. `on_hang` is called on the clock's thread."""

        def tell(kind: int, message: bytes) -> None:
            text = message.decode(errors="backslashreplace")
            if kind == _News.DOUBT:
                self._doubt = text
            if kind in (_News.NOTE, _News.REMARK):
                log(events.Note(text), folder)
            if kind in (_News.NOTE, _News.PASSING):
                # A reader that has stopped must not stop the clock.
                threading.Thread(target=self._say, args=[text], daemon=True).start()

        def run() -> None:
            if self._library.pgsim_conduct(
                ctypes.byref(self._offset),
                bytes(folder.job),
                root,
                ctypes.c_bool(self._skips),
                ctypes.c_int64(int(deadline * 1e9)),
                ctypes.byref(self._stop),
                _Tell(tell),
            ):
                on_hang()

        self._thread = threading.Thread(target=run, name="pgsim clock", daemon=True)
        self._thread.start()

    def explain_failure(self, folder: RunFolder) -> None:
        """Notes a wait that skipping may have cut short. Call after the `with` block."""
        if self._doubt:
            log(events.Note(self._doubt), folder)

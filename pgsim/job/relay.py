"""Passes a job's stdout and stderr on, byte for byte, and keeps a copy."""

import contextlib
import fcntl
import os
import select
import termios
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Sink = Callable[[bytes], object]

# The log keeps this much of the start, and up to twice as much of the end.
_KEPT_BYTES = 8 << 20


@dataclass(frozen=True)
class Outlet:
    """Where one of the job's streams goes. If that is a terminal, the job sees one too."""

    write: Sink
    terminal: int | None = None


def outlets_to_own_streams() -> list[Outlet]:
    """One outlet if both streams go to the same place, which keeps their order."""
    try:
        merged = os.path.sameopenfile(1, 2)
    except OSError:
        merged = False
    return [_outlet_to(descriptor) for descriptor in ([1] if merged else [1, 2])]


def _outlet_to(descriptor: int) -> Outlet:
    def write(data: bytes) -> None:
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])

    return Outlet(write, descriptor if os.isatty(descriptor) else None)


class OutputLog:
    """A bounded copy of the job's output, which is on disk at every moment."""

    def __init__(self, path: Path, kept_bytes: int = _KEPT_BYTES) -> None:
        self._file = path.open("w+b", buffering=0)
        self._kept = kept_bytes
        self._lock = threading.Lock()
        self._received = 0
        self.dropped = 0
        self.is_whole = True
        """False once a write has failed."""

    def write(self, data: bytes) -> None:
        with self._lock:
            self._received += len(data)
            try:
                self.is_whole &= self._file.write(data) == len(data)
                if self._file.tell() > 3 * self._kept:
                    self._drop_the_middle()
            except OSError:
                self.is_whole = False

    def _drop_the_middle(self) -> None:
        end = os.pread(self._file.fileno(), self._kept, self._file.tell() - self._kept)
        self.dropped = self._received - 2 * self._kept
        self._file.seek(self._kept)
        self._file.write(b"\n[pgsim: %d bytes of output are left out here]\n" % self.dropped + end)
        self._file.truncate()

    def close(self) -> None:
        self._file.close()


class OutputRelay:
    """Leaving the `with` block waits until every process has closed `stdout` and `stderr`."""

    def __init__(self, log: OutputLog, outlets: list[Outlet]) -> None:
        self._log = log
        self._writers = []
        self._threads = []
        for outlet in outlets or [Outlet(lambda data: None)]:
            reader, writer = os.pipe() if outlet.terminal is None else _terminal(outlet.terminal)
            self._writers.append(writer)
            self._threads.append(
                threading.Thread(target=self._relay, args=(reader, outlet.write), daemon=True)
            )
            self._threads[-1].start()
        self.stdout, self.stderr = self._writers[0], self._writers[-1]

    def __enter__(self) -> "OutputRelay":
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._writers:
            os.close(writer)
        for thread in self._threads:
            thread.join()

    def _relay(self, reader: int, write: Sink) -> None:
        # A terminal reports its end as an error.
        with open(reader, "rb", buffering=0) as stream, contextlib.suppress(OSError):
            while data := stream.read(1 << 16):
                self._log.write(data)
                # A closed pipe must not block the job.
                with contextlib.suppress(OSError):
                    write(data)


def _terminal(like: int) -> tuple[int, int]:
    reader, writer = os.openpty()
    attributes = termios.tcgetattr(writer)
    attributes[1] &= ~termios.OPOST  # The real terminal translates line ends.
    termios.tcsetattr(writer, termios.TCSANOW, attributes)
    fcntl.ioctl(writer, termios.TIOCSWINSZ, fcntl.ioctl(like, termios.TIOCGWINSZ, bytes(8)))
    return reader, writer

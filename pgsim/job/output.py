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


class OutputRelay:
    """Leaving the `with` block waits until every process has closed `stdout` and `stderr`."""

    def __init__(self, log: Path, outlets: list[Outlet]) -> None:
        self._log = log.open("ab", buffering=0)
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
        self._log.close()

    def _relay(self, reader: int, write: Sink) -> None:
        # A terminal reports its end as an error.
        with open(reader, "rb", buffering=0) as stream, contextlib.suppress(OSError):
            while data := stream.read(1 << 16):
                # A full disk or a closed pipe must not block the job.
                for sink in (self._log.write, write):
                    with contextlib.suppress(OSError):
                        sink(data)


def _terminal(like: int) -> tuple[int, int]:
    reader, writer = os.openpty()
    attributes = termios.tcgetattr(writer)
    attributes[1] &= ~termios.OPOST  # The real terminal translates line ends.
    termios.tcsetattr(writer, termios.TCSANOW, attributes)
    fcntl.ioctl(writer, termios.TIOCSWINSZ, fcntl.ioctl(like, termios.TIOCGWINSZ, bytes(8)))
    return reader, writer

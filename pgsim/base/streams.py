"""Keeps a closed or broken standard stream from changing a run's result."""

import io
import os
import select
import sys
from typing import Any


def fill_closed_streams() -> None:
    """Otherwise the next file to be opened would become a standard stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class _ForgivingFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            select.select([], [self], [])
            return super().write(data) or 0
        except OSError:
            return len(data)


def forgive_own_streams() -> None:
    """What pgsim prints is then lost if nobody reads it, and is escaped if it cannot be encoded."""
    fill_closed_streams()
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_ForgivingFile(descriptor, "w", closefd=False)),
            getattr(sys.stderr, "encoding", None),
            errors="backslashreplace",
            line_buffering=True,
        )
        for descriptor in (1, 2)
    )

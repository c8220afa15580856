"""What one process printed, and when. csrc/preload/output_copy.cpp writes it."""

import contextlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path

_HEADER = struct.Struct("qq")
# What torch and torch_npu print when a rank has waited too long, or hears that a peer has.
_TIMEOUT = re.compile(
    rb"Watchdog caught collective operation timeout[^\n]*|EI0002: [^\n]*"
    rb"|(?<=\] )Operation timed out after[^\n]*"
    rb"|(?:Received a|Observed flight recorder) dump signal[^\n]*"
)
_STUCK_WATCHDOG = re.compile(rb"watchdog got stuck for[^\n]*")


def pieces_of(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each write's time in nanoseconds, and its bytes."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            time, length = _HEADER.unpack(header)
            if not 0 < length < 1 << 31:
                return
            yield time, file.read(length)


def text_of(path: Path) -> str:
    return b"".join(piece for _, piece in pieces_of(path)).decode(errors="replace")


def alarms_in(path: Path) -> Iterator[tuple[int, str, str]]:
    """The time, the kind and the text of each line in which torch raises the alarm."""
    for time, piece in pieces_of(path):
        for kind, pattern in (("timeout", _TIMEOUT), ("stuck_watchdog", _STUCK_WATCHDOG)):
            if found := pattern.search(piece):
                yield time, kind, found[0][:300].decode(errors="replace")

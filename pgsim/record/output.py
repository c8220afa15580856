"""What one process printed, and when. csrc/preload/output_copy.cpp writes it."""

import contextlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("qq")
_IS_DIRECT = 1 << 32
_GAP = b"\n[pgsim: the middle of this output is left out]\n"
# What the backends' own threads print when a rank has waited too long, or hears that a peer has.
_ALARMS = {
    "timeout": re.compile(
        rb"Watchdog caught collective operation timeout[^\n]*|EI0002: [^\n]*"
        rb"|(?<=\] )Operation timed out after[^\n]*"
    ),
    "dump_signal": re.compile(rb"(?:Received a|Observed flight recorder) dump signal[^\n]*"),
    "stuck_watchdog": re.compile(rb"watchdog got stuck for[^\n]*"),
    "watchdog_error": re.compile(rb"watchdog thread terminated with exception[^\n]*"),
}


class Piece(NamedTuple):
    time_ns: int
    data: bytes
    is_native: bool
    """Whether it went through libc's streams, as C++ logs do and Python's prints do not."""


def pieces_of(path: Path) -> Iterator[Piece]:
    yield from _pieces_in(path)
    if path.with_suffix(".dropped").exists():
        yield Piece(0, _GAP, False)
    for suffix in (".older", ".latest"):
        yield from _pieces_in(path.with_suffix(suffix))


def _pieces_in(path: Path) -> Iterator[Piece]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            time, length = _HEADER.unpack(header)
            if not 0 < length & ~_IS_DIRECT < 1 << 31:
                return
            yield Piece(time, file.read(length & ~_IS_DIRECT), not length & _IS_DIRECT)


def text_of(path: Path) -> str:
    return b"".join(piece.data for piece in pieces_of(path)).decode(errors="replace")


def alarms_in(path: Path) -> Iterator[tuple[int, str, str]]:
    """The time, the kind and the text of each line in which torch raises the alarm."""
    for piece in pieces_of(path):
        for kind, pattern in _ALARMS.items() if piece.is_native else ():
            if found := pattern.search(piece.data):
                yield piece.time_ns, kind, found[0][:300].decode(errors="replace")
                break

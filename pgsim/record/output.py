"""What one process printed, and when. csrc/preload/files/output_copy.cpp writes it."""

import contextlib
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pgsim.record.file_header import OUTPUT, header, open_body

_PIECE = struct.Struct("qq")
_IS_DIRECT = 1 << 32
_GAP = b"\n[pgsim: the middle of this output is left out]\n"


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
    with contextlib.suppress(OSError), open_body(path, OUTPUT) as file:
        while len(start := file.read(_PIECE.size)) == _PIECE.size:
            if start == header(OUTPUT):
                continue  # Two threads found the file empty at once.
            time, length = _PIECE.unpack(start)
            if not 0 < length & ~_IS_DIRECT < 1 << 31:
                return
            yield Piece(time, file.read(length & ~_IS_DIRECT), not length & _IS_DIRECT)


def text_of(path: Path) -> str:
    return b"".join(piece.data for piece in pieces_of(path)).decode(errors="replace")

"""How each binary file of the record starts. csrc/core/record/file_header.h is the other side."""

import struct
from pathlib import Path
from typing import BinaryIO

from pgsim.base.errors import NewerFormatError

VERSION = 2
COUNTERS, CALLS, OUTPUT = b"pgsimCNT", b"pgsimCAL", b"pgsimOUT"
_HEADER = struct.Struct("8sq")


def header(magic: bytes) -> bytes:
    return _HEADER.pack(magic, VERSION)


def open_body(path: Path, magic: bytes) -> BinaryIO:
    """The file, from after its header. Version 1 is the same but for having none."""
    file = path.open("rb")
    found, version = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
    if found != magic:
        file.seek(0)
    elif version > VERSION:
        file.close()
        raise NewerFormatError(
            f"{path} has version {version}, from a newer pgsim; this one reads up to {VERSION}, so "
            "upgrade pgsim to open it"
        )
    return file

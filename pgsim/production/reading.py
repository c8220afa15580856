"""Reads dumps in processes of their own.

Even a pickle of plain data can ask for all the memory, overflow the stack or never finish, so a
dump that ends its reader is refused, and a new reader takes the rest.
"""

import gc
import os
import resource
import signal
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from pgsim.base.errors import PgsimError
from pgsim.base.paths import PACKAGE_FOLDER
from pgsim.production.dump import Dump, Unreadable, read_dump

MAX_MEMORY = 3 << 30
_LEAST_CPU_SECONDS = 2
_BYTES_IN_A_CPU_SECOND = 4 << 20
_MAX_READERS = 8
_FILES_WORTH_A_READER = 64
# The calls of all ranks that are kept, which bounds the time of the diagnosis and the page's size.
_CALLS_OF_ALL_RANKS = 100_000
_LEAST_CALLS_OF_A_RANK = 16
_LENGTH = struct.Struct("Q")
_READY = b"ready"


def read_dumps(paths: Sequence[Path]) -> dict[Path, Dump | str]:
    """A text says why that file cannot be used."""
    most = max(_CALLS_OF_ALL_RANKS // max(len(paths), 1), _LEAST_CALLS_OF_A_RANK)
    cores = len(os.sched_getaffinity(0))
    readers = min(cores, _MAX_READERS, 1 + len(paths) // _FILES_WORTH_A_READER)
    with ThreadPoolExecutor(readers) as pool:
        shares = pool.map(lambda first: _read_all(paths[first::readers], most), range(readers))
        found = {path: dump for share in shares for path, dump in share.items()}
    return {path: found[path] for path in paths}


def _read_all(paths: Sequence[Path], most: int) -> dict[Path, Dump | str]:
    found: dict[Path, Dump | str] = {}
    while left := paths[len(found) :]:
        found.update(zip(left, _read_until_one_is_fatal(left, most), strict=False))
    return found


def _read_until_one_is_fatal(paths: Sequence[Path], most: int) -> Iterator[Dump | str]:
    # -c, as -m would put the current folder first on the path.
    start = "import sys; sys.path[0] = sys.argv[1]; import pgsim.production.reading as r; r.serve()"
    reader = subprocess.run(
        [sys.executable, "-c", start, PACKAGE_FOLDER.parent, str(most)],
        input=b"\0".join(map(bytes, paths)),
        capture_output=True,
        check=False,
    )
    if not reader.stdout.startswith(_READY):
        raise PgsimError(f"the dumps could not be read: {reader.stderr.decode(errors='replace')}")
    answers, done = memoryview(reader.stdout), len(_READY)
    while done + _LENGTH.size <= len(answers):
        end = done + _LENGTH.size + _LENGTH.unpack_from(answers, done)[0]
        if end > len(answers):
            break
        yield msgspec.msgpack.decode(answers[done + _LENGTH.size : end], type=Dump | str)
        done = end
    yield "is refused: it nests too deep, or takes too much time or memory"


def serve() -> None:
    for limit, most in ((resource.RLIMIT_AS, MAX_MEMORY), (resource.RLIMIT_CORE, 0)):
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (most if hard < 0 else min(most, hard), hard))
    gc.disable()
    names, output = sys.stdin.buffer.read().split(b"\0"), sys.stdout.buffer
    output.write(_READY)
    for name in names:
        output.flush()
        answer = _answer_for(Path(os.fsdecode(name)), int(sys.argv[2]))
        output.write(_LENGTH.pack(len(answer)) + answer)


def _answer_for(path: Path, most: int) -> bytes:
    try:
        seconds = _LEAST_CPU_SECONDS + path.stat().st_size / _BYTES_IN_A_CPU_SECOND
        signal.setitimer(signal.ITIMER_PROF, seconds)
        return msgspec.msgpack.encode(read_dump(path, most))
    except Unreadable as flaw:
        return msgspec.msgpack.encode(str(flaw).encode(errors="replace").decode())
    except OSError as error:
        return msgspec.msgpack.encode(f"cannot be read: {error.strerror}")
    except (OverflowError, UnicodeError):
        return msgspec.msgpack.encode("is damaged: it holds a number or a text that no dump has")

"""Takes the TCP connections of stopped processes, and hands them to silence.py."""

import contextlib
import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator

from pgsim.base.system_calls import pidfd_getfd, pidfd_open
from pgsim.base.values import MAX_SECONDS

_SILENCE = os.path.join(os.path.dirname(__file__), "silence.py")
_PR_SET_PTRACER = 0x59616D61


def let_the_job_take_connections(keeper: int) -> None:
    """Some systems otherwise let only a process's ancestors have its descriptors."""
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(keeper), 0, 0, 0)


def silence(pids: Iterable[int], seconds: float, preload: str) -> None:
    """Raises OSError if the system will not hand them over. `preload` gives the job's clock."""
    with contextlib.ExitStack() as taken:
        numbers = [
            taken.enter_context(connection).fileno()
            for pid in pids
            for connection in _connections_of(pid)
        ]
        if numbers:
            subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    _SILENCE,
                    *map(str, [min(seconds, MAX_SECONDS), *numbers]),
                ],
                env={**os.environ, "LD_PRELOAD": preload},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=numbers,
            )


def _connections_of(pid: int) -> Iterator[socket.socket]:
    with contextlib.suppress(ProcessLookupError, FileNotFoundError), contextlib.ExitStack() as held:
        held.callback(os.close, process := pidfd_open(pid))
        for name in os.listdir(f"/proc/{pid}/fd"):
            if not os.readlink(f"/proc/{pid}/fd/{name}").startswith("socket:"):
                continue
            candidate = socket.socket(fileno=pidfd_getfd(process, int(name)))
            if _is_a_connection(candidate):
                yield candidate
            else:
                candidate.close()


def _is_a_connection(candidate: socket.socket) -> bool:
    if candidate.family not in (socket.AF_INET, socket.AF_INET6):
        return False
    is_listening = candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    return candidate.type == socket.SOCK_STREAM and not is_listening

"""A command and all its descendants, as the supervisor holds them. keeper.py is the other half."""

import contextlib
import os
import socket
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from pgsim.base.errors import PgsimError

_KEEPER = Path(__file__).with_name("keeper.py")


class ProcessTree:
    """Leaving the `with` block ends whatever still runs. So does this process's death."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdio: tuple[int | None, int, int],
        *,
        cwd: Path | None = None,
        scratch: Path | None = None,
    ) -> None:
        # Only the terminal's foreground group may read from it, as a debugger in the job would.
        self.shares_terminal = stdio[0] is None and owns_terminal()
        group = os.getpgrp() if self.shares_terminal else 0
        self._mark = f"PGSIM_TREE_{uuid.uuid4().hex}"
        self._return_code: int | None = None
        self._socket, theirs = socket.socketpair()
        with theirs:
            settings = [str(theirs.fileno()), str(group), str(scratch or "")]
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", str(_KEEPER), *settings, *command],
                env={**environment, self._mark: "1"},
                cwd=cwd,
                stdin=stdio[0],
                stdout=stdio[1],
                stderr=stdio[2],
                pass_fds=[theirs.fileno()],
            )

    def __enter__(self) -> "ProcessTree":
        return self

    def __exit__(self, *_: object) -> None:
        with self._socket:
            self.end()
            self._keeper.wait()

    @property
    def root(self) -> int:
        """The keeper, of which every process of the tree is a descendant."""
        return self._keeper.pid

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            self._socket.send(bytes([number]), socket.MSG_NOSIGNAL)

    def join_job(self, folder: str, clock: str | None) -> None:
        """For a keeper that started with no job. Raises ConnectionError if it has ended."""
        request = b"\0" + os.fsencode(f"{folder}\0{clock or ''}")
        self._socket.sendall(request, socket.MSG_NOSIGNAL)
        # In place of the answer there may be the return code, which is for `wait`.
        if self._socket.recv(1, socket.MSG_PEEK) != b"\0":
            raise ConnectionError
        self._socket.recv(1)

    def end(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def wait(self, timeout: float | None = None) -> int:
        """The command's return code, once the whole tree is gone. Raises TimeoutExpired."""
        if self._return_code is None:
            if self._keeper.wait(timeout) != 0:
                self._kill_orphans()
                raise PgsimError(f"the job's keeper ended with status {self._keeper.returncode}")
            self._return_code = int(self._socket.recv(32))
        return self._return_code

    def _kill_orphans(self) -> None:
        """With the keeper gone, only the mark in their environment shows that they are ours."""
        while orphans := [
            process
            for process in psutil.process_iter(["environ"])
            if self._mark in (process.info["environ"] or {})
        ]:
            for orphan in orphans:
                with contextlib.suppress(psutil.NoSuchProcess):
                    orphan.kill()


def owns_terminal() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False

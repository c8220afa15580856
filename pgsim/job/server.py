"""A warm server as its owner holds it. pgsim/launcher/server.py is the other half."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Hashable, Mapping
from multiprocessing.connection import Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path

from pgsim.base.paths import LAUNCHER_SCRIPT, SERVER_FLAG
from pgsim.base.process_tree import ProcessTree
from pgsim.record.orders import REFUSED, Import, Order

# The launcher and the keeper never unmap a job's clock, and a search counts their CPU time.
_MOST_JOBS = 100


class Server:
    """It runs one job at a time, and stands in for that job's ProcessTree meanwhile."""

    shares_terminal = False

    def __init__(self, key: Hashable, environment: Mapping[str, str], cwd: Path) -> None:
        self.key = key
        self.imports: list[Import] = []
        self.has_refused = False
        self.jobs = 0
        self._is_disturbed = False
        self._return_code: int | None = None
        self._orders, theirs = Pipe()
        # Python remembers whether its streams can seek, so they are pipes from the start.
        self._unread, writer = os.pipe()
        try:
            command = [sys.executable, "-u", str(LAUNCHER_SCRIPT), SERVER_FLAG]
            streams = theirs.fileno(), writer, writer
            self._tree = ProcessTree(command, environment, streams, cwd=cwd)
        finally:
            theirs.close()
            os.close(writer)

    def join(self, order: Order) -> bool:
        """Returns whether it is still alive."""
        self._return_code = None
        return self._point_keeper_at(
            order.variables["PGSIM_JOB"], order.variables.get("PGSIM_CLOCK")
        )

    def start(self, order: Order, stdout: int, stderr: int) -> None:
        """Call after `join`."""
        self.imports = order.imports
        self.jobs += 1
        # If it has died, `wait` says how.
        with contextlib.suppress(ConnectionError):
            self._orders.send(order)
            for stream in (0, stdout, stderr):
                send_handle(self._orders, stream, self.root)

    @property
    def root(self) -> int:
        return self._tree.root

    def send_signal(self, number: int) -> None:
        self._is_disturbed = True  # The signal may come just too late for this job.
        self._tree.send_signal(number)

    def end(self) -> None:
        self._is_disturbed = True
        with socket.socket(fileno=os.dup(self._orders.fileno())) as orders:
            orders.shutdown(socket.SHUT_WR)
        self._tree.end()

    def wait(self, timeout: float | None = None) -> int:
        """The launcher's return code, once the job has no process. Raises TimeoutExpired."""
        while self._return_code is None:
            if not self._orders.poll(timeout):
                raise subprocess.TimeoutExpired(SERVER_FLAG, timeout or 0)
            # The keeper holds the other end too, so it closes only with the whole tree.
            if not (answer := self._read_answer()):
                self._is_disturbed = True
                self._return_code = self._tree.wait()
            elif answer == REFUSED:
                self.has_refused = True
            else:
                self._return_code = int(answer)
        return self._return_code

    def _read_answer(self) -> bytes:
        with contextlib.suppress(ConnectionError):
            return os.read(self._orders.fileno(), 16)
        return b""

    def leave_job(self) -> bool:
        """Returns whether it can take another."""
        if self._return_code is None or self._is_disturbed or self.jobs >= _MOST_JOBS:
            return False
        # Nothing can be logged under this name.
        return self._point_keeper_at(os.devnull, None)

    def _point_keeper_at(self, folder: str, clock: str | None) -> bool:
        try:
            self._tree.join_job(folder, clock)
        except ConnectionError:
            return False
        return True

    def close(self) -> None:
        with self._tree:
            self._orders.close()
            os.close(self._unread)

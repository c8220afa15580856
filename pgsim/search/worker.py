"""A process that supervises one trial after another, so that they share its imports and servers."""

import contextlib
import dataclasses
import os
import signal
import sys
import tempfile
from collections.abc import Hashable, Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from pgsim.base.errors import PgsimError
from pgsim.base.process_tree import ProcessTree
from pgsim.job.request import make_request
from pgsim.job.servers import Servers
from pgsim.job.supervisor import supervise
from pgsim.record.orders import Import

# Faults of the store, and of links, each need a server of their own.
_MOST_IDLE_SERVERS = 3

Learned = dict[Hashable, list[Import]]
"""As in `Servers`."""


class Worker:
    """The search's side. The process ends with `close`, or with the search."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        # -c, as -m would put the current folder first on the path.
        start = "import sys; del sys.path[0]; from pgsim.search.worker import main; main()"
        with contextlib.ExitStack() as held:
            self._errors = held.enter_context(tempfile.TemporaryFile())
            self._connection, theirs = map(held.enter_context, Pipe())
            streams = theirs.fileno(), self._errors.fileno(), self._errors.fileno()
            command = [sys.executable, "-c", start]
            self.tree = held.enter_context(ProcessTree(command, environment, streams))
            theirs.close()
            self._held = held.pop_all()

    def begin(self, job: dict[str, Any], folder: Path, learned: Learned) -> None:
        with contextlib.suppress(ConnectionError):  # `finish` will say why.
            self._connection.send((job, folder, learned))

    def is_done_within(self, seconds: float) -> bool:
        return self._connection.poll(seconds)

    def finish(self) -> Learned:
        try:
            learned: Learned = self._connection.recv()
        except (EOFError, OSError):
            self.tree.wait()
            self._errors.seek(0)
            errors = self._errors.read().decode(errors="replace")
            raise PgsimError(f"a trial could not run: {errors}") from None
        return learned

    def close(self) -> None:
        self._held.close()


def main() -> None:
    search = Connection(os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    servers = Servers(most_idle=_MOST_IDLE_SERVERS, repeats_one_job=True)
    with contextlib.closing(servers), servers.in_use():
        while True:
            try:
                job, folder, learned = search.recv()
            except EOFError:
                return
            servers.learned.update(learned)
            survey = list(job.pop("survey"))
            try:
                supervise(dataclasses.replace(make_request(**job, out=folder), survey=survey), [])
            except PgsimError as error:
                sys.exit(str(error))
            search.send(servers.learned)

"""The two processes that import torch and fork the ranks: the launcher, and a copy that it starts.

Forks of one process share its hash seed and its addresses, so code that depends on the order of a
set would work by accident. Neighbouring ranks therefore come from different parents, and so do a
rank's successive attempts.
"""

import ctypes
import gc
import importlib
import os
import socket
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, Protocol

from pgsim.base.keeper import PR_SET_CHILD_SUBREAPER
from pgsim.launcher import fast_exit
from pgsim.launcher.forked_rank import Attempt, Launch, run_rank
from pgsim.rank import startup
from pgsim.rank.importing import collector_paused
from pgsim.record import events
from pgsim.record.log import log
from pgsim.record.orders import DYNAMO, FEW_RANKS, needs_dynamo

SERVE = "--serve"
SERVE_JOBS = "--serve-jobs"


class Forker(Protocol):
    def start_ranks(self, attempt: Attempt, listener: socket.socket) -> dict[int, int]: ...


class Parents:
    """The launcher's side. Every rank becomes its child, whichever parent forked it."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._second: Connection | None = None
        if launch.world_size > 1 or launch.restarts:
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            _, self._second = start_second_parent(SERVE)
        _import_torch(launch)
        if self._second:
            self._receive()  # It has imported torch too.

    def start_ranks(self, attempt: Attempt, listener: socket.socket) -> dict[int, int]:
        """Returns their process ids, by rank."""

        def close_launchers_files() -> None:
            listener.close()
            if self._second:
                self._second.close()

        if self._second:
            try:
                self._second.send(attempt)
            except OSError:
                give_up()
        pids = _fork_ranks(self._launch, attempt, 0, close_launchers_files)
        if self._second:
            pids.update(self._receive())
            if attempt.restart == self._launch.restarts:
                self._second.close()
        return pids

    def _receive(self) -> dict[int, int]:
        assert self._second is not None
        try:
            pids: dict[int, int] = self._second.recv()
        except (EOFError, OSError):
            give_up()
        return pids


def give_up() -> NoReturn:
    log(events.Error(message="a process of the -n launcher ended before it started ranks"))
    os._exit(1)


def start_second_parent(flag: str) -> tuple[int, Connection]:
    ours, theirs = Pipe()
    with theirs:
        os.set_inheritable(theirs.fileno(), True)
        words = [sys.executable, "-u", sys.argv[0], flag, str(theirs.fileno()), *sys.argv[1:]]
        return os.posix_spawn(sys.executable, words, os.environ), ours


def serve(launch: Launch, descriptor: int) -> NoReturn:
    """The second parent's whole life. It ends when the launcher hangs up."""
    launcher = Connection(descriptor)
    _import_torch(launch)
    fork_on_request(launch, launcher, 1)


def fork_on_request(launch: Launch, launcher: Connection, parent: int) -> NoReturn:
    """Until the launcher hangs up, or sends None in place of an attempt."""
    pids: dict[int, int] = {}
    while True:
        try:
            launcher.send(pids)
            attempt = launcher.recv()
        except (EOFError, OSError):
            attempt = None
        if attempt is None:
            os._exit(0)
        pids = _fork_orphans(launch, attempt, launcher, parent)


def _fork_orphans(
    launch: Launch, attempt: Attempt, launcher: Connection, parent: int
) -> dict[int, int]:
    """A short-lived child forks the ranks. When it ends, they pass to the launcher."""
    ours, theirs = Pipe()

    def await_adoption() -> None:
        launcher.close()
        theirs.poll(None)  # Until the other end is closed.
        theirs.close()

    if (child := os.fork()) == 0:
        ours.close()
        theirs.send(_fork_ranks(launch, attempt, parent, await_adoption))
        os._exit(0)
    theirs.close()
    with ours:
        pids: dict[int, int] = ours.recv()
        os.waitpid(child, 0)
    return pids


def _fork_ranks(
    launch: Launch, attempt: Attempt, parent: int, first: Callable[[], None]
) -> dict[int, int]:
    """Forks this parent's share of the ranks, each of which begins by calling `first`."""
    pids = {}
    for rank in range((parent + attempt.restart) % 2, launch.world_size, 2):
        # A collection in a rank would otherwise write to, and so copy, every object so far.
        gc.freeze()
        if (pid := os.fork()) == 0:
            first()
            run_rank(launch, attempt, rank)
        pids[rank] = pid
    return pids


def _import_torch(launch: Launch) -> None:
    with collector_paused(), fast_exit.importing_for_ranks():
        importlib.import_module("torch.distributed")
        if needs_dynamo(launch.program.script, launch.world_size):
            importlib.import_module(DYNAMO)
        if launch.world_size > FEW_RANKS:
            startup.prepare_for_forks()
        gc.freeze()

"""A server's two parents. They never join a job: a fork of each does, and forks that job's ranks.

A rank's exit unwinds through these functions, so none of them may clean up on its way out.
"""

import ctypes
import dataclasses
import functools
import gc
import importlib
import os
import socket
import sys
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import NoReturn

from pgsim.base.keeper import PR_SET_CHILD_SUBREAPER
from pgsim.launcher import import_log, parents
from pgsim.launcher.forked_rank import Attempt, Launch
from pgsim.launcher.preloader import Preloader, Printed
from pgsim.launcher.program import Program
from pgsim.rank.member import join_job
from pgsim.record.job_file import JobFile
from pgsim.record.orders import VARYING, Order

_SECONDS_TO_LEAVE_A_JOB = 30


def launch_of(order: Order) -> Launch:
    # The command begins with the interpreter, -u and the launcher's script.
    return Launch(JobFile.read(order.folder), Program(order.command[3:]))


class WarmParents:
    """The launcher's side."""

    def __init__(self, launch: Launch, owner: Connection, *, adds_folder: bool) -> None:
        """`launch` is the first job's, and has what all the jobs of this server share."""
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        shared = launch.shared_environment()
        os.environ.update({name: shared[name] for name in shared.keys() - VARYING})
        second, to_second = parents.start_second_parent(parents.SERVE_JOBS)
        to_second.send(launch.job)
        preloader = Preloader(launch.job)
        to_first, theirs = Pipe()
        if (first := os.fork()) == 0:
            for connection in (owner, to_first, to_second):
                connection.close()
            _serve_jobs(preloader, theirs, 0, adds_folder)
        theirs.close()
        self.pids = {first, second}
        self._both = [to_first, to_second]

    def take(self, order: Order) -> bool:
        """Returns whether they can. If so, the job gets this process's standard streams."""
        try:
            self._tell(order)
            if not all(parent.recv() for parent in self._both):
                return False
            for parent in self._both:
                for stream in range(3):
                    send_handle(parent, stream, 0)
            for parent in self._both:
                parent.recv()  # Its fork has joined the job.
        except (EOFError, OSError):
            return False
        return True

    def start_ranks(self, attempt: Attempt, listener: socket.socket) -> dict[int, int]:
        try:
            self._tell(attempt)
            return {rank: pid for parent in self._both for rank, pid in parent.recv().items()}
        except (EOFError, OSError):
            parents.give_up()

    def release(self) -> bool:
        """Returns whether both are ready for another job."""
        try:
            self._tell(None)
            return all(p.poll(_SECONDS_TO_LEAVE_A_JOB) and p.recv() for p in self._both)
        except (EOFError, OSError):
            return False

    def _tell(self, message: object) -> None:
        for parent in self._both:
            parent.send(message)


def serve(descriptor: int, *, adds_folder: bool) -> NoReturn:
    """The second parent's whole life."""
    launcher = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    _serve_jobs(Preloader(launcher.recv()), launcher, 1, adds_folder)


def _serve_jobs(
    preloader: Preloader, launcher: Connection, parent: int, adds_folder: bool
) -> NoReturn:
    while True:
        try:
            launch = launch_of(order := launcher.recv())
            path = launch.program.start_of_path if adds_folder else []
            launcher.send(preloader.prepare(order.imports, path))
            streams = [recv_handle(launcher) for _ in range(3)]
        except (EOFError, OSError):
            os._exit(0)
        gc.freeze()
        if (child := os.fork()) == 0:
            for stream, received in enumerate(streams):
                os.dup2(received, stream)
                os.close(received)
            sys.path[:0] = path
            parents.fork_on_request(_join(preloader, launch, order), launcher, parent)
        for received in streams:
            os.close(received)
        if os.waitpid(child, 0)[1] != 0:
            os._exit(1)
        try:
            launcher.send(True)
        except OSError:
            os._exit(0)


def _join(preloader: Preloader, launch: Launch, order: Order) -> Launch:
    gc.disable()
    importlib.invalidate_caches()
    preloader.printed_by_torch.repeat()
    os.environ.update(order.variables)
    join_job({**order.variables, **launch.shared_environment()})
    preloader.pass_on_hooks()
    gc.enable()
    begin = functools.partial(_begin_rank, preloader.printed_by_libraries, order.logs_imports)
    return dataclasses.replace(launch, before_program=begin)


def _begin_rank(printed: Printed, logs_imports: bool, attempt: Attempt, rank: int) -> None:
    printed.repeat()
    if logs_imports and attempt.restart == 0:
        import_log.start(rank)

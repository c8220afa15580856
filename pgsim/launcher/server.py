"""A launcher that stays, and runs one job after another. pgsim/job/server.py is the other half.

Only an ancestor can adopt ranks, so the launcher has to outlast the two parents that it starts. It
joins each job in turn, and therefore forks no rank itself.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from pgsim.base.keeper import GRACE_SECONDS, children
from pgsim.launcher import agents, attempts
from pgsim.launcher.forked_rank import Launch
from pgsim.launcher.warm_parents import WarmParents, launch_of
from pgsim.rank.member import attach_to_job
from pgsim.rank.simulation import Simulation
from pgsim.record.log import own_run
from pgsim.record.orders import REFUSED, VARYING, Order
from pgsim.record.processes import rank_results
from pgsim.record.state import read_state


def serve(*, adds_folder: bool) -> NoReturn:
    """Its standard input is the owner's socket. It ends when the owner hangs up."""
    owner = Connection(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    idle_streams = [os.dup(stream) for stream in range(3)]
    environment = dict(os.environ)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, agents.AWAITED_SIGNALS)
    order = _next_order(owner)
    parents = WarmParents(launch_of(order), owner, adds_folder=adds_folder)
    while True:
        for stream in range(3):
            os.dup2(received := recv_handle(owner), stream)
            os.close(received)
        launch = launch_of(order)
        if not parents.take(order):
            os.write(owner.fileno(), REFUSED)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execve(sys.executable, order.command, {**environment, **order.variables})
        _join(launch, order)
        status = attempts.run_with(parents, launch, set(mask))
        if not (parents.release() and _end_leftovers(parents.pids)):
            os._exit(status)
        for stream, idle in enumerate(idle_streams):
            os.dup2(idle, stream)
        # With no job to pass it to, a signal ends the server.
        if signal.sigtimedwait(agents.ENDING_SIGNALS, 0):
            os._exit(status)
        os.write(owner.fileno(), b"%d" % status)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        order = _next_order(owner)
        signal.pthread_sigmask(signal.SIG_BLOCK, agents.AWAITED_SIGNALS)


def _next_order(owner: Connection) -> Order:
    try:
        order: Order = owner.recv()
    except (EOFError, OSError):
        os._exit(0)
    return order


def _join(launch: Launch, order: Order) -> None:
    """It needs the job's clock and record, and of the ranks' hooks only those of the store."""
    assert Simulation.current is not None
    for name in VARYING:
        os.environ.pop(name, None)
    attach_to_job(order.variables)
    ctypes.CDLL(None).pgsim_mark_as_launcher()
    for fault in launch.job.faults:
        if fault["breaks"] in ("store", "link"):
            Simulation.current.extension.prepare_store_outage(fault["breaks"] == "link")


def _end_leftovers(parents: set[int]) -> bool:
    """As the keeper would after a cold launcher. Returns False to leave them to the keeper."""
    leftovers = set(children()) - parents
    # The report says who ended a rank, such as one that the script started by itself.
    if leftovers and any(
        rank.exit_code is None and rank.signal is None
        for rank in rank_results(read_state(own_run()))
    ):
        return False
    deadline, warned = time.monotonic() + GRACE_SECONDS, set[int]()
    while leftovers:
        for child in leftovers:
            with contextlib.suppress(PermissionError):
                if os.waitpid(child, os.WNOHANG)[0]:
                    continue
                if time.monotonic() > deadline:
                    os.kill(child, signal.SIGKILL)
                elif child not in warned:
                    os.kill(child, signal.SIGTERM)
                    warned.add(child)
        if leftovers := set(children()) - parents:
            signal.sigtimedwait([signal.SIGCHLD], 0.02)
    return True

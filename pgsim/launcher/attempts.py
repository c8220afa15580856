"""Runs the attempts of a `-n` job, each with a store of its own."""

import os
import signal
import socket
import time

from pgsim.launcher import agents, parents
from pgsim.launcher.forked_rank import LONGEST_DELAY_SECONDS, Attempt, Launch


def run(launch: Launch) -> int:
    """Returns the launcher's exit status."""
    os.environ.update(launch.shared_environment())
    # Blocked before any thread exists, so that all of them leave the signals to sigtimedwait.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, agents.AWAITED_SIGNALS)
    return run_with(parents.Parents(launch), launch, set(mask))


def run_with(forker: parents.Forker, launch: Launch, mask: set[int]) -> int:
    """The awaited signals are blocked, and `mask` is the one from before that."""
    status = agents.FAILED
    for restart in range(launch.restarts + 1):
        delay = launch.job.options["restart_delay"] if restart else 0
        if early := signal.sigtimedwait(agents.ENDING_SIGNALS, delay):
            return 128 + early.si_signo
        if (status := _run_attempt(launch, forker, restart, mask)) != agents.FAILED:
            break
    return status


def _run_attempt(launch: Launch, forker: parents.Forker, restart: int, mask: set[int]) -> int:
    from torch.distributed import TCPStore

    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    pids = forker.start_ranks(Attempt(restart, port, mask), listener)
    # As under torchrun, the store is the first host's agent's, and so outlives any rank.
    stores = [TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())]
    # torchrun also waits before its first look, so every rank gets to start its script.
    time.sleep(2 * LONGEST_DELAY_SECONDS)
    hosts = [
        agents.Agent(host, {pids[rank] for rank in launch.ranks_on(host)})
        for host in range(launch.hosts)
    ]
    return agents.supervise(hosts, can_restart=restart < launch.restarts, close_store=stores.clear)

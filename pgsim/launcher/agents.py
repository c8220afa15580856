"""Watches the ranks of one attempt as torchrun's agents would, with one agent for each host."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pgsim.record.counters import outage_of_host

FAILED = 1
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
AWAITED_SIGNALS = (signal.SIGCHLD, *ENDING_SIGNALS)
# What torchrun gives a rank between SIGTERM and SIGKILL.
_GRACE_SECONDS = 30


@dataclass
class Agent:
    host: int
    pids: set[int]
    """Of the ranks that have not been reaped, so none of these ids can be another's yet."""
    has_failed: bool = False
    kill_at: float = math.inf

    def note_exit(self, pid: int, status: int) -> None:
        if pid in self.pids:
            self.pids.remove(pid)
            self.has_failed |= status != 0

    def stop(self) -> None:
        if self.kill_at == math.inf:
            self.send(signal.SIGTERM)

    def send(self, number: int) -> None:
        """As under torchrun, the children of a rank that has already ended get nothing."""
        self.kill_at = min(self.kill_at, time.monotonic() + _GRACE_SECONDS)
        for pid in self.pids:
            try:
                os.killpg(pid, number)
            except ProcessLookupError:
                os.kill(pid, number)  # It has only just been forked, and has no group yet.

    @property
    def has_given_up(self) -> bool:
        return self.has_failed and not self.pids

    @property
    def is_down(self) -> bool:
        """Whether `host_down` has taken the host, and with it the agent."""
        from pgsim.rank.simulation import Simulation

        assert Simulation.current is not None
        return Simulation.current.extension.outage_lasts(outage_of_host(self.host))


def supervise(agents: list[Agent], *, can_restart: bool, close_store: Callable[[], None]) -> int:
    """Returns the exit status, once every rank has ended."""
    interrupted = 0
    while any(agent.pids for agent in agents):
        received = signal.sigtimedwait(AWAITED_SIGNALS, 1)
        for pid, status in _ended_children():
            for agent in agents:
                agent.note_exit(pid, status)
        if received is not None and received.si_signo != signal.SIGCHLD:
            interrupted = interrupted or 128 + received.si_signo
            for agent in agents:
                agent.send(received.si_signo)
        # An agent that has ended its ranks asks for a new rendezvous, which the others notice.
        rejoining = [a.host for a in agents if can_restart and a.has_given_up and not a.is_down]
        for agent in agents:
            if agent.has_failed or rejoining:
                agent.stop()
            if time.monotonic() > agent.kill_at:
                agent.send(signal.SIGKILL)
        if agents[0].has_given_up and 0 not in rejoining:
            close_store()
    return interrupted or (FAILED if any(agent.has_failed for agent in agents) else 0)


def _ended_children() -> Iterator[tuple[int, int]]:
    """Besides the ranks, they include the second parent and the job's orphans."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended

"""Which host a rank's process is on, and which attempt it is."""

import os
import signal

from pgsim.native.extension import Extension, Fields
from pgsim.rank.effects.host import require_early_outage_to_hit
from pgsim.rank.recording.storage import StorageWatch
from pgsim.record import events
from pgsim.record.counters import outage_of_host
from pgsim.record.log import log, own_run
from pgsim.record.processes import rank_results
from pgsim.record.state import read_state


def host_of(rank: int, world_size: int, hosts: int) -> int:
    return rank * hosts // world_size


class Placement:
    def __init__(
        self, extension: Extension, hosts: int, faults: list[Fields], storage: StorageWatch
    ) -> None:
        self._extension = extension
        self._storage = storage
        self._hosts = hosts
        self._counts_attempts = any(fault["attempt"] for fault in faults)
        self._cuts_links = any(fault["breaks"] == "link" for fault in faults)
        self._brings_hosts_down = any(fault["breaks"] == "host" for fault in faults)
        self._placed_pid = 0

    def expect_rank(self, rank: int, world_size: int) -> None:
        self._extension.expect_rank(rank, world_size)
        self._place(rank, world_size)

    def take_rank(self, rank: int, world_size: int) -> None:
        self._extension.take_rank(rank, world_size)
        # A later group may renumber the process, but cannot move it.
        if self._placed_pid != os.getpid():
            self._placed_pid = os.getpid()
            self._place(rank, world_size)

    def _place(self, rank: int, world_size: int) -> None:
        host, launcher = self._choose_host(rank, world_size)
        log(events.Placed(rank=rank, host=host, launcher=launcher))
        self._extension.place(host, self._attempt())
        self._storage.follow(host, world_size)
        if self._cuts_links:
            self._extension.route_gloo_over_hosts(self._hosts, world_size)
            for pid in filter(None, (os.getpid(), launcher)):
                self._extension.place_process(pid, host)
        if self._extension.outage_lasts(outage_of_host(host)):
            os.kill(os.getpid(), signal.SIGKILL)
        if self._brings_hosts_down:
            require_early_outage_to_hit(self._extension, host)

    def _choose_host(self, rank: int, world_size: int) -> tuple[int, int | None]:
        """Also returns the launcher, if it is on that host and no other."""
        host, parent = host_of(rank, world_size, self._hosts), os.getppid()
        local_size = os.environ.get("LOCAL_WORLD_SIZE", "")
        if not local_size.isdecimal() or "PGSIM_LAUNCHER_SERVES_ALL_HOSTS" in os.environ:
            return host, None
        # An elastic restart may renumber a launcher's ranks, but they stay on its host.
        for placing in read_state(own_run()).all(events.Placed) if self._hosts > 1 else []:
            if placing.launcher == parent:
                return placing.host, parent
        return host, parent if int(local_size) * self._hosts <= world_size else None

    def _attempt(self) -> int:
        if not self._counts_attempts:
            return 1
        results = rank_results(read_state(own_run()))
        return max((result.attempt for result in results if result.pid == os.getpid()), default=1)

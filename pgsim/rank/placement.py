"""Which host a rank's process is on, which attempt it is, and the death of a host."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from pgsim._boot.sitecustomize import job_folder, log_event
from pgsim.locks import locked_folder
from pgsim.native.extension import Extension, Fields

_POWER_CUT = Path(__file__).with_name("power_cut.py")


def host_of(rank: int, world_size: int, hosts: int) -> int:
    return rank * hosts // world_size


def _events() -> list[dict[str, Any]]:
    from pgsim.job.state import read_events

    return read_events(Path(job_folder(), "events.jsonl"))


class Placement:
    def __init__(self, extension: Extension, hosts: int, faults: list[Fields]) -> None:
        self._extension = extension
        self._hosts = hosts
        self._counts_attempts = any(fault["attempt"] for fault in faults)
        self._cuts_links = any(fault["kind"] == "link_down" for fault in faults)
        self._brings_hosts_down = any(fault["kind"] == "host_down" for fault in faults)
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
        log_event(event="placed", rank=rank, host=host, launcher=launcher)
        self._extension.place(host, self._attempt())
        if self._cuts_links:
            self._extension.route_gloo_over_hosts(self._hosts, world_size)
        if self._extension.outage_lasts(f"host/{host}"):
            os.kill(os.getpid(), signal.SIGKILL)
        if self._brings_hosts_down and _first_placed_after_an_early_outage(host) == os.getpid():
            self._extension.log_error(
                f"host_down killed nobody: host {host} was back before any rank started there; "
                "give the fault a step, or a longer for"
            )

    def _choose_host(self, rank: int, world_size: int) -> tuple[int, int | None]:
        """Also returns the launcher, if it is on that host and no other."""
        host, parent = host_of(rank, world_size, self._hosts), os.getppid()
        local_size = os.environ.get("LOCAL_WORLD_SIZE", "")
        if not local_size.isdecimal() or "PGSIM_LAUNCHER_SERVES_ALL_HOSTS" in os.environ:
            return host, None
        # An elastic restart may renumber a launcher's ranks, but they stay on its host.
        for event in _events() if self._hosts > 1 else []:
            if event["event"] == "placed" and event["launcher"] == parent:
                return event["host"], parent
        return host, parent if int(local_size) * self._hosts <= world_size else None

    def _attempt(self) -> int:
        if not self._counts_attempts:
            return 1
        from collections import Counter

        from pgsim.job.ranks import rank_results
        from pgsim.job.state import JobState

        results = rank_results(JobState(Counter(), _events()))
        return max((result.attempt for result in results if result.pid == os.getpid()), default=1)


def bring_hosts_down(extension: Extension, fault: Fields) -> None:
    """Kills their ranks, launchers and descendants, of which this process may be one."""
    earlier = _events()
    for host in fault["host"]:
        extension.start_outage(f"host/{host}", fault["for"])
    # Two cuts at once could stop each other. Without the preload, a cut keeps real time and its
    # SIGSTOPs stay out of the record.
    with (
        locked_folder(Path(job_folder()), if_taken=lambda: None),
        subprocess.Popen(
            [sys.executable, "-I", "-S", _POWER_CUT],
            env={**os.environ, "LD_PRELOAD": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            text=True,
        ) as cut,
    ):
        assert cut.stdout is not None
        cut.stdout.readline()
        events, doomed = _events(), []
        for host in fault["host"]:
            doomed += (found := [pid for pid in _processes_on(host, events) if pid != cut.pid])
            # A rank that starts during the outage kills itself.
            has_hit = found or _placings_on(host, events) != _placings_on(host, earlier)
            if not _placings_on(host, events):
                log_event(event="early_outage", host=host)
            elif not has_hit:
                extension.log_error(
                    f"host_down killed nobody: the processes of host {host} had already ended; "
                    "give the fault an earlier step"
                )
        for pid in doomed:
            log_event(event="signal", target=pid, signal=signal.SIGKILL)
        cut.communicate("".join(f"{pid}\n" for pid in doomed))


def _placings_on(host: int, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [event for event in events if event["event"] == "placed" and event["host"] == host]


def _first_placed_after_an_early_outage(host: int) -> int | None:
    kinds = ("early_outage", "placed")
    events = [event for event in _events() if event["event"] in kinds and event["host"] == host]
    if events and events[0]["event"] == "early_outage":
        return next((event["pid"] for event in _placings_on(host, events)), None)
    return None


def _processes_on(host: int, events: list[dict[str, Any]]) -> list[int]:
    """Children come before parents, or the kernel would wake them as an orphaned group."""
    import psutil

    places = {event["pid"]: event for event in events if event["event"] == "placed"}
    placings = _placings_on(host, list(places.values()))
    roots = {event[role] for event in placings for role in ("launcher", "pid")}
    keeper = next(event["pid"] for event in events if event["event"] == "keeper")
    found: dict[int, None] = {}
    # Only the keeper's descendants are the job's, for an id may have passed to a stranger.
    for process in psutil.Process(keeper).children(recursive=True):
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            # An orphan is still in the session of the rank that started it.
            is_local = process.pid in roots or os.getsid(process.pid) in roots
            if (is_local or process.ppid() in found) and process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = None
    return list(reversed(found))

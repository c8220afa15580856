"""The death of a host."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from pgsim.base.locks import locked_folder
from pgsim.native.extension import Extension, Fields
from pgsim.record import events
from pgsim.record.counters import Count, outage_of_host
from pgsim.record.log import log, own_run
from pgsim.record.state import JobState, read_state

_POWER_CUT = Path(__file__).with_name("power_cut.py")


def bring_hosts_down(extension: Extension, fault: Fields) -> None:
    """Kills their ranks, launchers and descendants, of which this process may be one."""
    earlier = read_state(own_run())
    loses_power, now = "lose" in fault, time.monotonic_ns()
    for host in fault["host"]:
        if loses_power:
            extension.set_counter(Count.POWER_LOST_AT.of(host), now)
        if fault["for"] is not None or not loses_power:
            extension.start_outage(outage_of_host(host), fault["for"])
    facts = {"now": now, "preload": os.environ.get("LD_PRELOAD", "")}
    loss = [json.dumps({**fault, **facts})] if loses_power else []
    # Two cuts at once could stop each other. Without the preload, a cut keeps real time and its
    # SIGSTOPs stay out of the record.
    with (
        locked_folder(own_run().job, if_taken=lambda: None),
        subprocess.Popen(
            [sys.executable, "-I", "-S", _POWER_CUT, *loss],
            env={**os.environ, "LD_PRELOAD": "", "PGSIM_JOB": str(own_run().job)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            text=True,
        ) as cut,
    ):
        assert cut.stdout is not None
        cut.stdout.readline()
        state, doomed = read_state(own_run()), []
        for host in fault["host"]:
            doomed += (found := [pid for pid in processes_on(host, state) if pid != cut.pid])
            # A rank that starts during the outage kills itself.
            has_hit = found or _placings_on(host, state) != _placings_on(host, earlier)
            if not _placings_on(host, state):
                log(events.EarlyOutage(host=host))
            elif not has_hit:
                extension.log_error(
                    f"{fault['kind']} killed nobody: the processes of host {host} had already "
                    "ended; give the fault an earlier step"
                )
        for pid in doomed:
            log(events.Signal(target=pid, signal=signal.SIGKILL))
        cut.communicate("".join(f"{pid}\n" for pid in doomed))


def require_early_outage_to_hit(extension: Extension, host: int) -> None:
    """For a rank that has started on a host which is up. The first one speaks for all."""
    state = read_state(own_run())
    first = next(iter(_placings_on(host, state)), None)
    outages = [outage for outage in state.all(events.EarlyOutage) if outage.host == host]
    if first and first.pid == os.getpid() and outages and outages[0].time < first.time:
        extension.log_error(
            f"an outage killed nobody: host {host} was back before any rank started there; "
            "give the fault a step, or a longer for"
        )


def _placings_on(host: int, state: JobState) -> list[events.Placed]:
    return [placing for placing in state.all(events.Placed) if placing.host == host]


def processes_on(host: int, state: JobState) -> list[int]:
    """Children come before parents, or the kernel would wake them as an orphaned group."""
    import psutil

    latest = {placing.pid: placing for placing in state.all(events.Placed)}.values()
    roots = {pid for last in latest if last.host == host for pid in (last.launcher, last.pid)}
    assert state.keeper is not None
    found: dict[int, None] = {}
    # Only the keeper's descendants are the job's, for an id may have passed to a stranger.
    for process in psutil.Process(state.keeper).children(recursive=True):
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            # An orphan is still in the session of the rank that started it.
            is_local = process.pid in roots or os.getsid(process.pid) in roots
            if (is_local or process.ppid() in found) and process.status() != psutil.STATUS_ZOMBIE:
                found[process.pid] = None
    return list(reversed(found))

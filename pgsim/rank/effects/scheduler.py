"""A scheduler's pre-emption: a notice, and SIGKILL once the grace is over.

    python scheduler.py FAULT_AS_JSON

It ends when the notice is out. A fork of it waits for the grace, on the job's clock.
"""

import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from typing import Any

import psutil


def main() -> None:
    # The job's path may lead to another pgsim, or to none.
    sys.path[0] = os.path.dirname(os.path.dirname(os.path.dirname(sys.path[0])))
    from pgsim.record import events
    from pgsim.record.log import log

    fault = json.loads(sys.argv[1])
    log(events.Scheduler())
    addressees = _addressees(fault)
    if os.fork() == 0:
        log(events.Scheduler())
        # Whoever reads the job's output, or one of its sockets, must not wait for this process.
        os.closerange(0, os.sysconf("SC_OPEN_MAX"))
        time.sleep(fault["grace"])
        _send(signal.SIGKILL, _victims(fault))
    else:
        _send(fault["signal"], addressees)
    os._exit(0)


def _victims(fault: dict[str, Any]) -> list[int]:
    """Children come before parents."""
    from pgsim.rank.effects.host import processes_on
    from pgsim.record.log import own_run
    from pgsim.record.state import read_state

    state = read_state(own_run())
    if fault["host"]:
        found = [pid for host in fault["host"] for pid in processes_on(host, state)]
    else:
        everyone = psutil.Process(state.keeper_of_attempt).children(recursive=True)
        found = [process.pid for process in reversed(everyone)]
    return [pid for pid in found if pid not in state.schedulers]


def _addressees(fault: dict[str, Any]) -> list[int]:
    from pgsim.record.log import own_run
    from pgsim.record.processes import rank_results
    from pgsim.record.state import read_state

    victims = _victims(fault)
    if fault["to"] == "all":
        return victims
    if fault["to"] == "ranks":
        ranks = {rank.pid for rank in rank_results(read_state(own_run()))}
        return [pid for pid in victims if pid in ranks]
    tops = []
    for pid in victims:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).ppid() not in victims:
                tops.append((process.create_time(), pid))
    # The keeper's later children are orphans. A host may have several ranks and no launcher.
    return [pid for _, pid in sorted(tops)[: None if fault["host"] else 1]]


def _send(number: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


if __name__ == "__main__":
    main()

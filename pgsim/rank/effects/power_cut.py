"""Kills processes as if at one instant: all are stopped before the first dies.

Otherwise a launcher would see the first death and send the rest SIGTERM, and their handlers would
run on a dead host. It is a process of its own, as the rank that asks may be among the dead, or be
ended by its launcher halfway.

    python -I -S power_cut.py [POWER_LOSS_AS_JSON]

It writes a line when it is ready, and then reads process ids, one to a line. The files lose their
unsynced data before the first death, so no restart can come too early for that.
"""

import contextlib
import json
import os
import signal
import sys
import time
from typing import Any

# A thread in an uninterruptible call may never stop.
SECONDS_TO_STOP = 5.0


def can_run(pid: int) -> bool:
    """A single thread that has not stopped yet is enough to take a SIGTERM."""
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with (
                contextlib.suppress(OSError),
                open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat,
            ):
                if stat.read().rpartition(b") ")[2][:1] not in b"TtZX":
                    return True
    return False


def send(number: int, pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def lose_power(fault: dict[str, Any], pids: list[int]) -> None:
    sys.path.insert(0, os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    from pgsim.rank.effects.connections import silence
    from pgsim.rank.effects.storage.loss import PowerLoss
    from pgsim.record import events
    from pgsim.record.job_file import JobFile
    from pgsim.record.log import log, own_run

    job = JobFile.read(run := own_run())
    try:
        silence(pids if job.options["hosts"] > 1 else [], fault["for"] or 0, fault["preload"])
    except OSError as error:
        text = (
            f"the dead host's sockets closed at once, as pgsim may not take them: {error.strerror}"
        )
        log(events.Note(text, time=fault["now"]))
    loss = PowerLoss(run, job.storage_in(run), fault["lose"], fault["salt"])
    try:
        loss.strike(fault["host"], fault["now"])
    except OSError as error:
        log(events.Error(f"the power loss could not change a file: {error}", time=fault["now"]))


def main() -> None:
    print(flush=True)
    # A line that its writer's death cut short would name some other process.
    pids = [int(line) for line in sys.stdin if line.endswith("\n")]
    send(signal.SIGSTOP, pids)
    deadline = time.monotonic() + SECONDS_TO_STOP
    while any(map(can_run, pids)) and time.monotonic() < deadline:
        time.sleep(0.001)
    try:
        for fault in sys.argv[1:]:
            lose_power(json.loads(fault), pids)
    finally:
        send(signal.SIGKILL, pids)


if __name__ == "__main__":
    main()

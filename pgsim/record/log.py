"""The event log's one writer in Python, its reader, and the job that this process belongs to."""

import contextlib
import json
import os
import time
from pathlib import Path

from pgsim.record.events import Event, event_from
from pgsim.record.folder import RunFolder

MAX_EVENT_LOG_BYTES = 64 << 20

_own_run: RunFolder | None = None


def set_own_run(job_folder: str) -> None:
    """`job_folder` is as in PGSIM_JOB, which the program may later clear."""
    global _own_run
    _own_run = RunFolder(Path(job_folder).parent)


def is_in_a_job() -> bool:
    return _own_run is not None


def own_run() -> RunFolder:
    assert _own_run is not None
    return _own_run


def log(event: Event, folder: RunFolder | None = None) -> None:
    """In this process's own run by default. One write, so that lines never mix."""
    folder = folder or own_run()
    stamp = {"pid": event.pid or os.getpid(), "time": event.time or time.monotonic_ns()}
    line = json.dumps({"event": event.kind, **vars(event), **stamp}).encode() + b"\n"
    # A full disk is not the job's error. The run fails because the mark is gone.
    with contextlib.suppress(OSError), open(folder.events, "ab", buffering=0) as file:
        if file.tell() < MAX_EVENT_LOG_BYTES and file.write(line) == len(line):
            return
    with contextlib.suppress(OSError):
        folder.whole_mark.unlink()


def read_events(folder: RunFolder) -> list[Event]:
    events = []
    for line in folder.events.read_bytes().split(b"\n") if folder.events.exists() else []:
        # A full disk can cut a line short.
        with contextlib.suppress(ValueError, KeyError, TypeError):
            events.append(event_from(json.loads(line.decode(errors="replace"))))
    return events


if "PGSIM_JOB" in os.environ:
    set_own_run(os.environ["PGSIM_JOB"])

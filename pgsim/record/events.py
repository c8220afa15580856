"""Every kind of line in the event log, which is JSON. csrc/core/record writes the same ones.

A field has a default if a released version left it out.
"""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

Origin = Literal["own", "deadline", "wait", "store", "interrupt"]
"""Where an exception came from: the rank's own work, a time limit that may be about anything, a
wait for a call, a wait for the store, or Ctrl-C."""
FileUse = Literal["code", "read", "write", "refused"]

KINDS: dict[str, type["Event"]] = {}
"""By the name that they have in the log."""


@dataclass(kw_only=True)
class Event:
    kind: ClassVar[str]

    pid: int = 0
    time: int = 0
    """Nanoseconds on the job's monotonic clock. The writer fills in both."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind or re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()
        KINDS[cls.kind] = cls


def event_from(line: dict[str, Any]) -> Event:
    """Raises KeyError or TypeError for a line of an unknown kind, or one that lacks a field."""
    kind = KINDS[line["event"]]
    return kind(**{f.name: line[f.name] for f in dataclasses.fields(kind) if f.name in line})


# A process's life.


@dataclass
class Keeper(Event):
    """The process of which all the job's are descendants."""


@dataclass
class AttemptKeeper(Event):
    """The same for one attempt of a command that is requeued."""


@dataclass
class Scheduler(Event):
    """This process's signals are a scheduler's."""


@dataclass
class Launched(Event):
    """A launcher gave this process a rank. It may die before it joins a group."""

    rank: int
    store: str


@dataclass
class RestartsLeft(Event):
    """To the launcher of this process, if that has restarts of its own."""

    count: int


@dataclass
class Lineage(Event):
    group: int
    ancestors: list[int]


@dataclass
class Joining(Event):
    """It has called `init_process_group`."""

    rank: int
    world_size: int


@dataclass
class Rank(Event):
    """It has taken a rank."""

    rank: int
    world_size: int
    launched: str
    """PGSIM_LAUNCHED, which names the process that the launcher started."""


@dataclass
class Placed(Event):
    rank: int
    host: int
    launcher: int | None
    """Its process id, if it is on that host and no other."""


@dataclass
class Signal(Event):
    """A negative target is a process group."""

    target: int
    signal: int


@dataclass
class Exit(Event):
    """Its parent logs it."""

    returncode: int


@dataclass
class Raised(Event, kind="exception"):
    uncaught: bool
    type: str
    message: str
    source: str
    traceback: str
    origin: Origin = "deadline"
    assertion: str | None = None


@dataclass
class Unwound(Event):
    """The process got over the exception that it logged last."""


@dataclass
class Returned(Event):
    """The rank's function did, in a process that its launcher ends by force even so."""


@dataclass
class Stack(Event):
    """Of its Python threads, at a time when the job made no progress."""

    text: str


# Its calls and weights.


@dataclass
class Trace(Event):
    """Its calls are in this file of job/."""

    file: str


@dataclass
class TracedGroup(Event):
    """What a number in the trace stands for, as is the next."""

    number: int
    key: str
    label: str
    members: list[int]
    span: list[int] | None = None
    """The arguments of a `range`, in place of `members`. Each rank logs each of its groups."""


@dataclass
class Site(Event):
    number: int
    op: str
    dtype: str
    source: str
    device: int = -1
    second_thread: bool = False


@dataclass
class Backend(Event):
    """The class of a group that made a call."""

    name: str


@dataclass
class Replica(Event):
    """Ranks that log the same key are meant to have the same parameters."""

    key: str
    elements: int


@dataclass
class WeightsUsed(Event):
    how: str
    fingerprint: int | None


# Failures under torch.


@dataclass
class DeviceFailed(Event):
    error: str
    detail: str = ""


@dataclass
class DeviceTimeout(Event):
    error: str
    detail: str = ""


@dataclass
class CommFailed(Event):
    """A communicator failed by itself, and not for want of a peer."""

    message: str


@dataclass
class LinkFailed(Event):
    message: str


@dataclass
class PeerLost(Event):
    message: str


@dataclass
class IdRefused(Event):
    """The process that made a communicator's id was gone."""

    creator: int


# Files. `file` is an id that outlasts a rename, and `owner` the process of the rank.


@dataclass
class FileOpened(Event):
    """To write, or to read what this job has written."""

    owner: int
    file: str
    path: str
    writes: bool


@dataclass
class FileClosed(Event):
    owner: int
    file: str


@dataclass
class FilesCut(Event):
    """The log has no room for more of the two above."""

    owner: int


@dataclass
class FileWritten(Event):
    """It is about to be. Only a job with a power loss logs this and the next."""

    host: int
    file: str
    path: str
    size: int
    """Before the write."""
    offset: int
    kept: str
    """The file in job/ that has the bytes which it overwrites, if any."""


@dataclass
class FileSynced(Event):
    """With no `file`, all of the host's were."""

    host: int
    file: str
    path: str


@dataclass
class NameChanged(Event):
    """A name that was made has no `path`, and one that was removed no `new_path`."""

    owner: int
    host: int
    file: str
    is_folder: bool
    path: str
    new_path: str
    gone: str
    """The id of a file that lost its last name."""
    kept: str
    """The file in job/ that has what was removed or replaced, if any."""


@dataclass
class FileHeld(Event):
    io: str
    path: str
    nanoseconds: int
    """Negative for ever."""


@dataclass
class FileFailed(Event):
    io: str
    path: str
    error: int


@dataclass
class PowerLost(Event):
    """The next three say what came of it."""

    host: int


@dataclass
class FileDamaged(Event):
    file: str
    path: str
    had: int
    left: int


@dataclass
class ChangeUndone(Event):
    path: str
    new_path: str


@dataclass
class FileSpared(Event):
    """It had unsynced data, but is not pgsim's to change."""

    path: str


# Races.


@dataclass
class Race(Event):
    """The first time that the job met this pair of stacks. Each has a line for each frame."""

    key: int
    type: str
    missing: str
    first_op: str
    first_writes: bool
    first_stream: str
    first_source: str
    first_stack: str
    second_op: str
    second_writes: bool
    second_stream: str
    second_source: str
    second_stack: str


@dataclass
class RaceMet(Event):
    """The first time that this process met it."""

    key: int


# Faults, and how close the others came.


@dataclass
class Fired(Event):
    fault: int
    """Its index in the plan."""
    rank: int
    step: int
    op: str
    seq: int
    kills: bool = False
    whole_host: bool = False
    function: str = ""
    path: str = ""


@dataclass
class EarlyOutage(Event):
    """A host went down before any rank had started there."""

    host: int


@dataclass
class Op(Event):
    """The rank has called this collective. The next three are alike."""

    rank: int
    op: str


@dataclass
class Phase(Event):
    rank: int
    phase: str


@dataclass
class Call(Event):
    rank: int
    call: str


@dataclass
class Group(Event):
    rank: int
    name: str
    description: str


@dataclass
class CallOutsideRanks(Event):
    call: str


# For a search.


@dataclass
class Moment(Event):
    """A fault could have fired here."""

    rank: int
    key: Literal["step", "phase", "call", "op"]
    step: int
    phase: str
    call: str
    op: str


@dataclass
class FileMoment(Event):
    rank: int
    step: int
    io: str
    changes: bool
    path: str
    new_path: str


@dataclass
class FirstLaunch(Event):
    """It ran an operator for the first time while one of its calls was on the device."""

    op: str


@dataclass
class SurveyCut(Event):
    """The rank logs no more moments."""

    rank: int


@dataclass
class File(Event):
    use: FileUse
    path: str


# For the report on a hung job.


@dataclass
class Timer(Event):
    """A one-off timer was still running."""

    process: int
    thread: str
    milliseconds: int


@dataclass
class Awaited(Event):
    """What a rank's main thread waited for."""

    process: int
    what: str


# pgsim's own word on the run.


@dataclass
class Error(Event):
    """The run proves nothing."""

    message: str


@dataclass
class Unsimulated(Event):
    name: str


@dataclass
class HostMemoryFailed(Event):
    bytes: int


@dataclass
class Note(Event):
    text: str

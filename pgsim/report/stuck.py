"""Where a rank of a hung job was."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StuckRank:
    rank: int
    pid: int
    timer_seconds: float | None
    """Until its next one-off timer fires, such as a sleep or a store's timeout."""
    collective_in_flight: bool
    """If so, its group's timeout is running too."""
    stack: str
    """Of every Python thread. Empty if the process could not give it, as when it is stopped."""
    computing: bool = False
    """Whether a thread of it, or of a process under it, was running."""
    stopped: bool = False
    awaited: str | None = None
    """What its main thread waits for, if that is more than a lock or a timer of known length."""


def describe_wait(rank: StuckRank) -> str:
    """As in "stuck with no timer"."""
    if rank.stopped:
        return "stopped by a signal"
    if rank.computing:
        return "still computing, or spinning"
    if rank.collective_in_flight:
        return "stuck with a collective in flight"
    if rank.awaited:
        return f"waiting for {rank.awaited}"
    if rank.timer_seconds is not None:
        return f"stuck until a timer fires, in {rank.timer_seconds:.0f} s"
    return "stuck with no timer"

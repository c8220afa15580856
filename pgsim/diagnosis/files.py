"""Follows the file: what a rank was writing when it died, who read that, and what one waits on."""

import dataclasses
import os
from collections.abc import Iterator

from pgsim.base.words import named
from pgsim.diagnosis.failures import EXCEPTION, EXIT, PREEMPTED, SIGNAL
from pgsim.diagnosis.findings import Finding
from pgsim.diagnosis.stragglers import STRAGGLER
from pgsim.record.files import FileRead, FileWrite
from pgsim.record.history import History, Member, Round

# A rank that storage held back comes to its call this soon afterwards.
_SECONDS_FROM_FILE_TO_CALL = 5
# A save in the background may go on while the rank trains.
_STEPS_OF_A_SAVE = 3
_FLAWS = {"failed": "a write to which had failed", "unsynced": "which had lost its unsynced data"}


def short_path(path: str) -> str:
    """The folder often says which checkpoint it is."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.basename(folder), name)


def with_files(finding: Finding, round_: Round, history: History) -> Finding:
    ranks = list(round_.members) if finding.cause is PREEMPTED else finding.culprits
    members = [round_.members[rank] for rank in ranks if rank in round_.members]
    remarks = (
        f"; {'it' if len(members) == 1 and finding.culprits else named([member.rank])} {remark}"
        for member in members
        if (remark := _remark_on(member, finding, history))
    )
    return dataclasses.replace(finding, summary=finding.summary + next(remarks, ""))


def damaged_reads(history: History, findings: list[Finding]) -> Iterator[str]:
    """Those that no finding speaks of, as the job went on."""
    said = " ".join(finding.summary for finding in findings)
    for member in history.members:
        for read in member.files.reads:
            if (text := _describe_damaged(read, history)) and text not in said:
                yield f"in attempt {member.process.attempt}, rank {member.rank} read {text}"


def unfinished_write(member: Member) -> FileWrite | None:
    """What a process has kept open since before its first call, or for some steps, is a log."""
    if not member.is_last_of_its_process or not member.process.has_failed:
        return None
    since = member.calls[0].issued if member.calls else member.start
    since = max([since, *(step.time for step in member.steps[:-_STEPS_OF_A_SAVE][-1:])])
    writes = reversed(member.files.writes)
    return next((write for write in writes if write.end is None and write.start >= since), None)


def _remark_on(member: Member, finding: Finding, history: History) -> str | None:
    troubles = member.files.troubles[::-1]
    if finding.cause.is_wait or finding.cause is STRAGGLER:
        since = finding.seconds - _SECONDS_FROM_FILE_TO_CALL
        held = next((t for t in troubles if not t.error and t.end >= since), None)
        return held and f"was waiting to {held.io} {short_path(held.path)}"
    if finding.cause not in (EXCEPTION, SIGNAL, EXIT, PREEMPTED):
        return None
    if finding.cause is not EXCEPTION and (write := unfinished_write(member)):
        return f"was writing {short_path(write.path)}"
    if finding.cause is PREEMPTED:
        return None
    # Whatever came before a later step, the rank had got over.
    since = max((step.time for step in member.steps if step.time <= finding.seconds), default=0)
    if failed := next((t for t in troubles if t.error and t.time >= since), None):
        return f"had failed to {failed.io} {short_path(failed.path)}: {failed.error}"
    reads = (read for read in reversed(member.files.reads) if since <= read.time <= finding.seconds)
    damaged = next(filter(None, (_describe_damaged(read, history) for read in reads)), None)
    return damaged and f"had read {damaged}"


def _describe_damaged(read: FileRead, history: History) -> str | None:
    if (write := read.write) is None:
        return None
    writer = next((m for m in history.members if m.process.pid == write.owner), None)
    if writer is None:
        return None
    origin = f"{short_path(read.path)} of rank {writer.rank} in attempt {writer.process.attempt}"
    if read.flaw:
        return f"{origin}, {_FLAWS[read.flaw]}"
    has_died = writer.process.has_failed and (writer.process.ended_seconds or 0) <= read.time
    return (
        f"{origin}, which died before it had closed it" if has_died and write.end is None else None
    )

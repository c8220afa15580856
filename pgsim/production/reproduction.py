"""From a diagnosis of dumps to faults that give the same failure in the user's own job."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from pgsim.base.values import MAX_RANKS
from pgsim.base.words import named
from pgsim.diagnosis.divergence import DIVERGENCE
from pgsim.diagnosis.failures import DEVICE_ERROR, STUCK_WATCHDOG
from pgsim.diagnosis.findings import Diagnosis, Finding
from pgsim.diagnosis.waits import ABSENT, SILENT_DEVICE
from pgsim.faults.keys import OPS
from pgsim.record.calls import Call
from pgsim.record.history import Round

# A simulated job takes too long to come further.
MAX_SEQ = 2000
# The first calls of a group also make its communicator, and so are a case of their own.
_EARLY_CALL = 3
_KINDS = {
    ABSENT: "stall",
    SILENT_DEVICE: "hang",
    STUCK_WATCHDOG: "watchdog_stall",
    DEVICE_ERROR: "device_error",
    DIVERGENCE: "skip",
}


class Reproduction(NamedTuple):
    faults: list[str]
    notes: list[str]


class _Strike(NamedTuple):
    kind: str
    rank: int
    call: Call
    """One that the rank made, or that a peer made and it should have."""


def reproduce(diagnosis: Diagnosis, round_: Round) -> Reproduction:
    strikes = [s for finding in diagnosis.findings for s in _strikes_of(finding, round_)]
    notes = []
    if not strikes and (stuck := [call for call in round_.calls if call.ended is None]):
        call = min(stuck, key=lambda call: call.issued)
        strikes = [_Strike("hang", call.rank, call)]
        notes.append(f"the plan hangs the oldest unfinished call; its rank {call.rank} is a guess")
    if beyond := [strike.rank for strike in strikes if strike.rank >= MAX_RANKS]:
        notes.append(f"the plan has {named(beyond)} modulo {MAX_RANKS}, the most that pgsim runs")
    is_early = any(not 0 < _seq_of(strike, round_) <= MAX_SEQ for strike in strikes)
    ranks_at: dict[str, set[int]] = {}
    for strike in strikes:
        place = f"nth={_EARLY_CALL}" if is_early else f"seq={_seq_of(strike, round_)}"
        keys = f"{strike.kind} {_keys_of(strike, round_)}{place}"
        ranks_at.setdefault(keys, set()).add(strike.rank % MAX_RANKS)
    if is_early:
        seq = max(_seq_of(strike, round_) for strike in strikes)
        notes.append(
            f"SeqNum={seq} is out of a simulated job's reach, so the plan has the same group and "
            "operation early in it"
        )
        # At another place in the job, one fault may keep the ranks of the next from getting there.
        ranks_at = dict(list(ranks_at.items())[:1])
    faults = [
        keys.replace(" ", f" rank={','.join(map(str, sorted(ranks)))} ", 1)
        for keys, ranks in ranks_at.items()
    ]
    return Reproduction(faults, notes)


def _strikes_of(finding: Finding, round_: Round) -> Iterator[_Strike]:
    for rank in finding.culprits if finding.cause in _KINDS else ():
        if call := _call_at_fault(finding, rank, round_):
            yield _Strike(_KINDS[finding.cause], rank, call)


def _call_at_fault(finding: Finding, rank: int, round_: Round) -> Call | None:
    member = round_.members.get(rank)
    if finding.cause is DIVERGENCE:
        usual = next((call for call in finding.calls if rank not in call.ranks), None)
        calls = round_.members[usual.ranks[0]].calls if usual else []
        return next(
            (c for c in calls if usual and (c.seq, c.site.op) == (usual.seq, usual.op)), None
        )
    own = member and (
        member.first_unseen or next((c for c in member.calls if c.ended is None), None)
    )
    if own and finding.cause is not ABSENT:
        return own
    missed = [
        next(iter(meeting.values())) for meeting in round_.meetings.values() if rank not in meeting
    ]
    awaited = [call for call in missed if call.ended is None and rank in call.parties]
    # A receive may be posted long before its send is due.
    return min(awaited, key=lambda call: (call.is_transfer, call.issued), default=None)


def _seq_of(strike: _Strike, round_: Round) -> int:
    call, member = strike.call, round_.members.get(strike.rank)
    if not call.is_transfer or call.rank == strike.rank or member is None:
        return call.seq
    # Each rank numbers its own sends and receives.
    own = [c.seq for c in member.calls if c.is_transfer and c.group == call.group]
    return max(own) + 1 if own else call.seq


def _keys_of(strike: _Strike, round_: Round) -> str:
    call, op = strike.call, strike.call.site.op
    if call.is_transfer and call.rank != strike.rank:
        op = "send" if op == "recv" else "recv"
    assert call.group is not None
    own = round_.members[strike.rank].calls if strike.rank in round_.members else []
    is_shared = any(
        c.group and c.group != call.group and c.group.label == call.group.label for c in own
    )
    name = (call.group.key if is_shared else call.group.label).strip()
    group = f"group={shlex.quote(name)} " if name and name.isprintable() else ""
    return group + (f"op={op} " if op in OPS else "")

"""Finds calls that no peer ever matched, in a round that ended with no alarm."""

import math

from pgsim.base.words import named
from pgsim.diagnosis.causes import OUT_OF_STEP, Cause
from pgsim.diagnosis.findings import Finding, describe, rank_calls
from pgsim.record.calls import Call
from pgsim.record.history import Round

UNMATCHED = Cause("unmatched", is_wait=True, spoils_result=True, bug=OUT_OF_STEP)


def unmatched_calls(round_: Round) -> tuple[list[Call], list[int]]:
    """Those of the first meeting that some ranks left the job without, and those ranks."""
    finished = {r: m for r, m in round_.members.items() if m.calls and m.has_finished(math.inf)}
    # A receive from any source does not say whose send it took.
    takes_any = {(c.group, c.rank) for c in round_.calls if c.site.op == "recv" and c.peer is None}
    for meeting in round_.meetings.values():
        calls = [call for call in meeting.values() if not call.refused and not call.is_on_host]
        missing = [
            rank
            for rank in (calls[0].parties if calls else ())
            if rank not in meeting
            and rank in finished
            and finished[rank].would_show_a_call_at(calls[0].issued)
            and not (calls[0].site.op == "send" and (calls[0].group, rank) in takes_any)
        ]
        if missing:
            return calls, missing
    return [], []


def describe_unmatched(calls: list[Call], missing: list[int]) -> Finding:
    callers = sorted(call.rank for call in calls)
    text = f"{named(callers)} called {describe(calls[0])}, and {named(missing)} never matched it"
    minority = min(callers, missing, key=len) if len(callers) != len(missing) else []
    return Finding(UNMATCHED, text, minority, calls[0].issued, rank_calls(calls))

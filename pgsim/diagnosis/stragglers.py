"""Finds ranks that kept the others waiting at calls that did complete."""

import bisect
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from pgsim.base.words import counted, duration, named
from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.findings import Finding, describe, rank_calls
from pgsim.record.calls import Call
from pgsim.record.history import Round

STRAGGLER = Cause("straggler")

# Ranks share the cores, so a late one may only have had to queue for them. That cannot be so of
# time that the clock skipped, or that its device took.
_LATE_WHILE_IDLE_SECONDS = 0.5
_LATE_SECONDS = 30
_SLOW_DEVICE_SECONDS = 0.1
# A smaller delay counts if it keeps coming.
_STEADY_SECONDS = 0.01
_STEADY_CALLS = 4
_CALLS_LOOKED_BACK = 64


class _Delay(NamedTuple):
    call: Call
    seconds: float
    is_device: bool
    is_clear: bool


def find_stragglers(round_: Round) -> Finding | None:
    delays: dict[int, list[_Delay]] = {}
    for meeting in round_.meetings.values():
        calls = [call for call in meeting.values() if call.succeeded and call.entered is not None]
        if len(calls) > 1 and not calls[0].is_on_host:
            for delay in _delays_at(round_, calls):
                delays.setdefault(delay.call.rank, []).append(delay)
    late = {
        rank: found
        for rank, found in delays.items()
        if any(delay.is_clear for delay in found) or len(found) >= _STEADY_CALLS
    }
    if not late:
        return None
    totals = {rank: sum(delay.seconds for delay in found) for rank, found in late.items()}
    worst_rank = max(totals, key=totals.__getitem__)
    culprits = sorted(rank for rank, total in totals.items() if 2 * total >= totals[worst_rank])
    if len(culprits) == len(round_.members):
        return None
    worst = max(late[worst_rank], key=lambda delay: delay.seconds)
    how = "the device of {} held up" if worst.is_device else "{} came late to"
    text = f"{how.format(named(culprits))} {describe(worst.call)} by {duration(worst.seconds)}"
    if (count := len(late[worst_rank])) > 1:
        text += f", and {counted(count, 'call')} by {duration(totals[worst_rank])} in all"
    return Finding(STRAGGLER, text, culprits, worst.call.issued, rank_calls([worst.call]))


def _delays_at(round_: Round, calls: list[Call]) -> Iterator[_Delay]:
    held = [(call, (call.entered or 0) - (call.started or 0)) for call in calls]
    if slow := [(call, seconds) for call, seconds in held if seconds >= _STEADY_SECONDS]:
        for call, seconds in slow:
            yield _Delay(call, seconds, True, seconds >= _SLOW_DEVICE_SECONDS)
        return
    calls.sort(key=lambda call: call.issued)
    gaps = [later.issued - earlier.issued for earlier, later in itertools.pairwise(calls)]
    split = gaps.index(seconds := max(gaps)) + 1
    idle = calls[split].skipped - calls[split - 1].skipped
    is_clear = idle >= _LATE_WHILE_IDLE_SECONDS or seconds >= _LATE_SECONDS
    if (is_clear or idle >= _STEADY_SECONDS) and 2 * split >= len(calls):
        for call in calls[split:]:
            if not _was_waiting(round_, call, calls[split - 1].issued):
                yield _Delay(call, seconds, False, is_clear)


def _was_waiting(round_: Round, late: Call, since: float) -> bool:
    """Whether its own earlier calls took up most of the delay, which it then only passed on."""
    calls = round_.members[late.rank].calls
    end = bisect.bisect_left(calls, late.issued, key=lambda call: call.issued)
    waited = sum(
        max(min(call.ended or call.issued, late.issued) - max(call.issued, since), 0)
        for call in calls[max(end - _CALLS_LOOKED_BACK, 0) : end]
    )
    return 2 * waited > late.issued - since

"""Finds a group for which the ranks passed different lists to `new_group`."""

from pgsim.base.words import named
from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.findings import Finding, at, odd_ones, rank_calls
from pgsim.record.calls import Call
from pgsim.record.history import Round

GROUPS = Cause("groups", bug="the ranks disagree on a group")

_MAX_LISTED = 4


def find_group_mismatch(round_: Round, *, is_unexplained: bool) -> Finding | None:
    """Lists that do not overlap often work, so they count only if the round `is_unexplained`."""
    by_name: dict[int, dict[int, Call]] = {}
    for call in round_.calls:
        if call.site.op == "new_group" and call.seq:
            by_name.setdefault(call.seq, {})[call.rank] = call
    for name, calls in sorted(by_name.items()):
        digests = {rank: call.count for rank, call in calls.items()}
        if len(set(digests.values())) == 1:
            continue
        members_disagree = any(
            digests.get(rank, call.count) != call.count
            for call in calls.values()
            for rank in call.parties
        )
        uses = [c for c in round_.calls if c.group and c.group.key.partition("/")[0] == str(name)]
        is_used = any(not use.is_on_host for use in uses)
        has_failed = any(not use.succeeded for use in uses)
        if (members_disagree and is_used) or (has_failed and (members_disagree or is_unexplained)):
            text = f"the ranks disagree on the members of group {name}: {_describe_lists(calls)}"
            time = min(call.issued for call in calls.values())
            return Finding(GROUPS, text, odd_ones(digests), time, rank_calls(calls.values()))
    return None


def _describe_lists(calls: dict[int, Call]) -> str:
    sides: dict[int, list[Call]] = {}
    for _, call in sorted(calls.items()):
        sides.setdefault(call.count, []).append(call)
    parts = []
    for side in list(sides.values())[:_MAX_LISTED]:
        # Only a group's members record its list.
        members = next((call.parties for call in side if call.parties), None)
        listed = named(members) if members else "a list of other ranks"
        callers = named(call.rank for call in side)
        parts.append(f"{callers} called new_group with {listed}{at(side[0].site.source)}")
    return "; ".join(parts)

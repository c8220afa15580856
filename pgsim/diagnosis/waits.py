"""Who waits for whom at one moment, and where those waits lead."""

import graphlib
from collections.abc import Collection
from dataclasses import dataclass

from pgsim.base.words import named
from pgsim.diagnosis.causes import OUT_OF_STEP, Cause
from pgsim.diagnosis.failures import SHORTEST_WAIT_SECONDS
from pgsim.diagnosis.findings import Finding, Wait, describe, odd_ones, rank_calls
from pgsim.diagnosis.stacks import Frame, describe_place, stack_at
from pgsim.record.calls import Call, Stage
from pgsim.record.history import Member, Round

ABSENT = Cause("absent", is_wait=True, bug=OUT_OF_STEP)
EXTRA_CALL = Cause("extra_call", is_wait=True, bug=OUT_OF_STEP)
CYCLE = Cause("cycle", is_wait=True, bug=OUT_OF_STEP)
SILENT_DEVICE = Cause("silent_device", is_direct=True, bug="a device sends nothing")

_LEAVING = "destroy_process_group"


@dataclass(frozen=True)
class _Edge:
    call: Call
    on: tuple[int, ...]


class WaitGraph:
    def __init__(self, round_: Round, time: float, ranks_ever: set[int]) -> None:
        self._round, self._time, self._ranks_ever = round_, time, ranks_ever
        self._lacking: dict[object, bool] = {}
        open_calls = [call for member in round_.members.values() for call in self._open(member)]
        # A rank that is leaving waits for all, and that says nothing of who is at fault.
        self.calls = [call for call in open_calls if call.site.op != _LEAVING] or open_calls
        self._held = {call.rank: call for call in self.calls if self._stage(call) == Stage.HELD}
        self._blocked = {
            call.rank for call in self.calls if self._stage(call) in (Stage.CALLED, Stage.ENTERED)
        }
        # Each of a thousand ranks would otherwise look at all the others, to the same end.
        self._awaited: dict[object, tuple[int, ...]] = {}
        edges = (_Edge(call, self._awaited_by(call)) for call in self.calls)
        self._edges = [edge for edge in edges if edge.on]

    @property
    def longest_wait(self) -> float:
        return max((self._time - call.issued for call in self.calls), default=0)

    @property
    def roots(self) -> list[int]:
        """The ranks that are waited for and wait for nobody."""
        awaited = {rank for edge in self._edges for rank in edge.on}
        roots = (awaited - self._blocked) | self._held.keys()
        # A rank that gave up on the store was waiting too, though the record cannot say for whom.
        at_store = {
            member.rank
            for incident, member in self._round.incidents("exception")
            if incident.origin == "store" and incident.time <= self._time
        }
        return sorted(roots - at_store or roots)

    def waits(self, only_on: list[int] | None = None) -> list[Wait]:
        """Each rank's oldest."""
        oldest: dict[int, _Edge] = {}
        for edge in self._edges:
            if on := tuple(rank for rank in edge.on if only_on is None or rank in only_on):
                oldest.setdefault(edge.call.rank, _Edge(edge.call, on))
        by_target: dict[tuple[int, ...], list[Call]] = {}
        for edge in oldest.values():
            by_target.setdefault(edge.on, []).append(edge.call)
        return [
            Wait(call, list(on)) for on, calls in by_target.items() for call in rank_calls(calls)
        ]

    def finding(self, passing_over: Collection[int] = ()) -> Finding | None:
        if not self.calls:
            return None
        since = min(call.issued for call in self.calls)
        if roots := [rank for rank in self.roots if rank not in passing_over]:
            cause, summary, culprits = self._explain_roots(roots)
        elif cycle := self._cycle():
            cause, summary, culprits = self._explain_cycle(cycle)
        else:
            return None
        stack = self._stack_of(culprits[0]) if cause is ABSENT else []
        return Finding(
            cause, summary, culprits, since, waits=self.waits(), stack=list(map(str, stack))
        )

    def _stack_of(self, rank: int) -> list[Frame]:
        member = self._round.members.get(rank)
        return stack_at(member, self._time) if member and member.end > self._time else []

    def _stage(self, call: Call | None) -> Stage:
        if call is None or (call.refused and not self._is_open(call)):
            return Stage.ABSENT
        return call.stage_at(self._time)

    def _is_open(self, call: Call) -> bool:
        if call.ended is None or call.ended >= self._time:
            return True
        # An error that came at once is the caller's own. One after a wait is about the wait.
        return call.failed and (call.launched or call.ended - call.issued >= SHORTEST_WAIT_SECONDS)

    def _open(self, member: Member) -> list[Call]:
        calls: list[Call] = []
        for call in member.calls:
            if call.issued > self._time:
                break
            if not self._is_open(call):
                # Those whose end cannot be seen did not keep it from this one.
                calls = [earlier for earlier in calls if earlier.launched]
            elif call.launched or self._stage(call) == Stage.HELD or self._lacks_a_party(call):
                calls.append(call)
        return calls

    def _lacks_a_party(self, call: Call) -> bool:
        if call.meeting not in self._lacking:
            meeting = self._round.meetings.get(call.meeting, {})
            stages = {self._stage(meeting.get(rank)) for rank in call.parties}
            self._lacking[call.meeting] = not stages or bool(stages & {Stage.ABSENT, Stage.HELD})
        return self._lacking[call.meeting]

    def _awaited_by(self, call: Call) -> tuple[int, ...]:
        if (stage := self._stage(call)) not in (Stage.CALLED, Stage.ENTERED):
            return ()
        meeting = self._round.meetings.get(call.meeting, {})
        if (key := (call.meeting, stage)) not in self._awaited:
            behind = (rank for rank in call.parties if self._stage(meeting.get(rank)) < stage)
            self._awaited[key] = tuple(behind)
        return tuple(
            rank
            for rank in self._awaited[key]
            if rank in meeting or self._would_be_on_record(rank, call)
        )

    def _would_be_on_record(self, rank: int, call: Call) -> bool:
        if (member := self._round.members.get(rank)) is None:
            return rank not in self._ranks_ever
        return member.would_show_a_call_at(call.issued)

    def _explain_roots(self, roots: list[int]) -> tuple[Cause, str, list[int]]:
        if self._held:
            call = min(self._held.values(), key=lambda call: call.issued)
            text = f"{named(self._held)} called {describe(call)}, but the device sent nothing"
            return SILENT_DEVICE, text, roots
        edge = min(
            (edge for edge in self._edges if set(edge.on) & set(roots)),
            # Dumps do not show which send belongs to which receive, so a collective says more.
            key=lambda edge: (
                self._round.is_from_dumps and edge.call.is_transfer,
                edge.call.issued,
            ),
        )
        callers = sorted(self._round.meetings[edge.call.meeting].keys() - roots)
        if len(callers) < len(roots) and all(map(self._has_finished, roots)):
            text = f"{named(callers)} called {describe(edge.call)} after the others had finished"
            return EXTRA_CALL, text, callers
        missing = [rank for rank in edge.on if rank in roots]
        if self._stage(self._round.meetings[edge.call.meeting].get(missing[0])) != Stage.ABSENT:
            text = f"{named(missing)} called {describe(edge.call)}, but it never got to the device"
            return SILENT_DEVICE, text, roots
        text = f"{named(missing)} never called {describe(edge.call)}"
        if edge.call.is_transfer:
            owed = "send" if edge.call.site.op == "recv" else "recv"
            waiting = f"{named(callers)} waits for in {describe(edge.call)}"
            text = f"{named(missing)} never called the {owed} that {waiting}"
        whereabouts = self._whereabouts(missing[0], edge.call, len(missing) > 1)
        return ABSENT, f"{text}; {whereabouts}", roots

    def _has_finished(self, rank: int) -> bool:
        member = self._round.members.get(rank)
        return member is not None and member.has_finished(self._time)

    def _whereabouts(self, rank: int, awaited: Call, is_one_of_several: bool) -> str:
        it = named([rank]) if is_one_of_several else "it"
        if (member := self._round.members.get(rank)) is None:
            return f"{it} never started"
        if any(i.kind == "stopped" and i.time <= self._time for i in member.incidents):
            return f"{it} was stopped by SIGSTOP"
        if member.end <= self._time and member.process.exit_code is not None:
            return f"{it} exited with {member.process.exit_code}"
        earlier = [call for call in member.calls if call.issued <= self._time]
        elsewhere = earlier[-1].parties if earlier and earlier[-1].site == awaited.site else ()
        if elsewhere not in ((), awaited.parties) and not awaited.is_transfer:
            return f"{it} made that call on a group of {named(elsewhere)}"
        if stack := self._stack_of(rank):
            return f"{it} was {describe_place(stack)}"
        if not earlier and self._round.is_from_dumps:
            return f"{it} had no unfinished call"  # Which is all that some dumps hold.
        return f"its last call was {describe(earlier[-1])}" if earlier else f"{it} made no call"

    def _cycle(self) -> list[int]:
        """The ranks that are on one."""
        awaited: dict[int, set[int]] = {}
        for edge in self._edges:
            awaited.setdefault(edge.call.rank, set()).update(edge.on)
        try:
            graphlib.TopologicalSorter(awaited).prepare()
        except graphlib.CycleError as error:
            start = error.args[1][0]
            waiting = {r: {w for w, on in awaited.items() if r in on} for r in awaited}
            return sorted(_reachable(start, awaited) & _reachable(start, waiting))
        return []

    def _explain_cycle(self, cycle: list[int]) -> tuple[Cause, str, list[int]]:
        waits = [wait for wait in self.waits(only_on=cycle) if set(wait.call.ranks) & set(cycle)]
        places = {
            rank: (wait.call.op, wait.call.group, wait.call.source)
            for wait in waits
            for rank in wait.call.ranks
            if rank in cycle
        }
        listed = "; ".join(
            f"{named(wait.call.ranks)} in {describe(wait.call)}" for wait in waits[:4]
        )
        return CYCLE, f"{named(cycle)} wait for each other: {listed}", odd_ones(places)


def _reachable(start: int, neighbours: dict[int, set[int]]) -> set[int]:
    found, fresh = {start}, {start}
    while fresh := {other for rank in fresh for other in neighbours.get(rank, ())} - found:
        found |= fresh
    return found

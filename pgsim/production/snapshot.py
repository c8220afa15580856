"""Turns dumps into a history. They show one moment, long after the job stopped moving."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Iterator

from pgsim.faults.keys import OP_ALIASES, OPS
from pgsim.faults.values import operation
from pgsim.production.dump import HCCL_GROUP_PREFIX, Dump, Entry
from pgsim.production.evidence import Evidence, members_of
from pgsim.record.calls import Call, Group, Site
from pgsim.record.history import History, Incident, Member, Round
from pgsim.record.processes import RankResult

# None of these ends on any rank before every rank's device has taken part.
_NEEDS_EVERYONE = {"all_reduce", "all_gather", "reduce_scatter", "barrier"}
_NEEDS_EVERYONE |= {"all_reduce_coalesced", "all_gather_into_tensor", "reduce_scatter_tensor"}
# The ranks must agree on the input of these.
_HAS_ONE_SIZE = (_NEEDS_EVERYONE | {"reduce"}) - {"barrier", "all_gather", "reduce_scatter"}
_TRANSFER = re.compile(r"(send|recv) \d+(?:->|<-)(\d+)$")
_TYPES = {"float": "float32", "double": "float64", "half": "float16", "long": "int64"}
_TYPES |= {"int": "int32", "short": "int16", "byte": "uint8", "char": "int8"}
_SECONDS_BETWEEN_ALARMS = 1e-3

_parse_op = operation(OPS, OP_ALIASES)


class Snapshot:
    def __init__(self, evidence: Evidence) -> None:
        self._dumps, self._everyone = evidence.dumps, tuple(range(evidence.world_size))
        entries = [entry for dump in self._dumps.values() for entry in dump.entries]
        self._start_ns = min((entry.created_ns for entry in entries), default=0)
        waits = [
            self._seconds(entry.created_ns) + entry.timeout_ms / 1000
            for entry in entries
            if not entry.is_finished
        ]
        last = max((self._seconds(entry.created_ns) for entry in entries), default=0)
        self._end = max(last + 1, min(waits, default=0))
        self._groups: dict[tuple[str, int], Group] = {}
        self._sites: dict[tuple[object, ...], Site] = {}
        self._horizons: dict[str, int] = {}
        for dump in self._dumps.values():
            for name, horizon in dump.horizons.items():
                self._horizons[name] = min(self._horizons.get(name, horizon), horizon)

        ranks = sorted({*self._dumps, *(alarm.rank for alarm in evidence.alarms)})
        self._members = {rank: self._member(rank) for rank in ranks}
        self._add_calls_that_are_over()
        round_ = Round(self._members, is_from_dumps=True, undumped=evidence.undumped)
        self._mark_what_peers_show(round_)
        for alarm in evidence.alarms:
            incidents = self._members[alarm.rank].incidents
            time = self._end + len(incidents) * _SECONDS_BETWEEN_ALARMS
            incidents.append(Incident(time, alarm.kind, alarm.text))
        self.history = History([round_], self._end)
        self.has_hung = bool(evidence.alarms) or any(call.ended is None for call in round_.calls)

    def _seconds(self, nanoseconds: int) -> float:
        return (nanoseconds - self._start_ns) / 1e9

    def _member(self, rank: int) -> Member:
        member = Member(rank, RankResult(rank, 1, 0, None, None), 0)
        if rank in self._dumps:
            member.calls = list(self._calls_of(rank, self._dumps[rank]))
        else:
            member.gap = 0, self._end
        return member

    def _group(self, name: str, dump: Dump) -> Group:
        config = dump.groups[name]
        members = members_of(config.ranks)
        label = config.desc
        if name.startswith(HCCL_GROUP_PREFIX):
            name = name.removeprefix(HCCL_GROUP_PREFIX)
            label = label or ("default_pg" if name == "0" else "")
        if not members and label == "default_pg":
            members = self._everyone
        # Equal lists are one object, and groups that are split off together may share a name.
        if (key := (name, id(members))) not in self._groups:
            self._groups[key] = Group(name, name if label in ("", "undefined") else label, members)
        return self._groups[key]

    def _calls_of(self, rank: int, dump: Dump) -> Iterator[Call]:
        # A dump does not number the messages of a pair, so unfinished ones pair up in order.
        queued: Counter[object] = Counter()
        issued = 0.0
        for index, entry in enumerate(dump.entries):
            group, peer, position = self._group(entry.group, dump), None, entry.collective
            site = self._site(entry)
            if entry.is_transfer:
                other = int(found[2]) if (found := _TRANSFER.search(entry.name)) else -1
                peer = group.members[other] if 0 <= other < len(group.members) else None
                queued[group, site.op, peer] += not entry.is_finished
                position = queued[group, site.op, peer]
                if entry.is_finished:
                    position = -1 - rank * len(dump.entries) - index
            elif position > self._horizons.get(entry.group, position):
                continue
            # A host's clock may step back.
            issued = max(issued, self._seconds(entry.created_ns))
            ended = self._seconds(entry.completed_ns or entry.created_ns)
            has_started = entry.is_finished or entry.has_started or not dump.shows_starts
            yield Call(
                group,
                site,
                position,
                issued,
                started=issued if has_started else None,
                entered=issued if has_started else None,
                ended=min(max(ended, issued), self._end - 0.5) if entry.is_finished else None,
                peer=peer,
                count=entry.count if site.dtype else 0,
                seq=entry.transfer if entry.is_transfer else entry.collective,
                rank=rank,
            )

    def _site(self, entry: Entry) -> Site:
        key = entry.name, entry.inputs == 1, entry.dtype, entry.source
        if key not in self._sites:
            # torch_npu records no name for most calls.
            op = entry.name.rpartition(":")[2].partition(" ")[0] or "a collective"
            with contextlib.suppress(ValueError):
                op = _parse_op(op)
            if op == "all_to_all" and entry.inputs == 1:
                op = "all_to_all_single"
            dtype = entry.dtype.lower() if op in _HAS_ONE_SIZE else ""
            self._sites[key] = Site(op, _TYPES.get(dtype, dtype), entry.source)
        return self._sites[key]

    def _add_calls_that_are_over(self) -> None:
        """A dump may hold only unfinished calls, so a peer's lack of one need not be an absence."""
        unfinished: dict[Group, dict[int, Call]] = {}
        with_transfers = set()
        for call in (call for member in self._members.values() for call in member.calls):
            assert call.group is not None
            if call.is_transfer:
                with_transfers.add(call.group)
            elif call.ended is None:
                unfinished.setdefault(call.group, {}).setdefault(call.position, call)
        for rank, dump in self._dumps.items():
            calls = self._members[rank].calls
            held = {(call.group, call.position) for call in calls if not call.is_transfer}
            # The status does not say whether its number is that of a collective or a transfer.
            reached = {
                self._group(name, dump): number
                for name, number in _last_completed(dump).items()
                if self._group(name, dump) not in with_transfers
            }
            for entry in dump.entries:
                group = self._group(entry.group, dump)
                reached[group] = max(reached.get(group, 0), entry.collective)
            calls += (
                dataclasses.replace(call, rank=rank, ended=call.issued, entered=call.issued)
                for group, last in reached.items()
                for position, call in unfinished.get(group, {}).items()
                if position <= last and (group, position) not in held
            )
            calls.sort(key=lambda call: call.issued)

    def _mark_what_peers_show(self, round_: Round) -> None:
        """A call that ended on a peer may have ended here too, with the watchdog stopped."""
        ended = {
            meeting: sum(call.ended is not None for call in calls.values())
            for meeting, calls in round_.meetings.items()
        }
        for member in self._members.values():
            unfinished = [call for call in member.calls if call.ended is None]
            proven = [
                call
                for call in unfinished
                if ended.get(call.meeting)
                and (call.site.op in _NEEDS_EVERYONE or call.site.op.startswith("all_to_all"))
            ]
            # A stream runs in order, so a later call's end proves that of an earlier one.
            last_proven = {call.group: call.position for call in proven}
            passed = [
                call
                for call in unfinished
                if not call.is_transfer and call.position < last_proven.get(call.group, 0)
            ]
            if passed:
                member.incidents.append(Incident(self._end, "stuck_watchdog", ""))
                member.first_unseen = passed[0]
                for call in (*passed, *proven):
                    call.ended = call.issued
            elif (
                unfinished
                and 0 < ended.get((first := unfinished[0]).meeting, 0) == len(first.parties) - 1
            ):
                # Every other rank has got through its oldest call, so nothing else can hold it.
                first.started, first.entered = first.issued, None


def _last_completed(dump: Dump) -> dict[str, int]:
    """By the group's name. Entries link some names to local ids, and both count upwards."""
    ids = {entry.group: str(entry.local_group) for entry in dump.entries}
    if len(dump.groups) == len(dump.status) and all(
        name.isascii() and name.isdecimal() and len(name) < 10
        for name in (*dump.groups, *dump.status)
    ):
        in_order = dict(
            zip(sorted(dump.groups, key=int), sorted(dump.status, key=int), strict=True)
        )
        ids = in_order if ids.items() <= in_order.items() else ids
    return {
        name: dump.status[local].last_completed_collective
        for name, local in ids.items()
        if local in dump.status
    }

"""Gathers the races that the ranks logged, and says what each of them lacks."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pgsim.base.words import named
from pgsim.diagnosis.causes import NONE, Cause
from pgsim.diagnosis.findings import Diagnosis, Finding, at
from pgsim.diagnosis.known_races import known_race_in
from pgsim.diagnosis.stragglers import STRAGGLER
from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.processes import RankResult
from pgsim.record.state import JobState

RACE = Cause("race")

_ENDINGS = {
    "read_after_write": "may read what {} has not yet written",
    "write_after_read": "may overwrite what {} has not yet read",
    "write_after_write": "may write before {} has",
    "reuse_after_free": "may use freed memory that {} still needs",
}


@dataclass(frozen=True)
class Access:
    op: str
    writes: bool
    stream: str
    source: str
    """The user's file and line."""
    stack: list[str]
    """The innermost frame first."""


@dataclass(frozen=True)
class Race:
    """`first` is the access that the job asked for first."""

    kind: str
    missing: str
    """wait_stream, wait, record_stream or synchronize."""
    ranks: list[int]
    count: int
    seconds: float
    first: Access
    second: Access


def races_in(
    state: JobState, ranks: list[RankResult], ignored: Iterable[str]
) -> tuple[list[Race], int]:
    """One for each pair of source lines, and the number of pairs that `ignored` leaves out."""
    patterns = [re.compile(pattern, re.MULTILINE) for pattern in ignored]
    by_lines: dict[frozenset[str], Race] = {}
    passed_over = set()
    for race in _by_stacks(state, ranks):
        if _known_as(race):
            continue
        lines = frozenset(access.source or access.op for access in (race.first, race.second))
        stacks = ["\n".join(access.stack) for access in (race.first, race.second)]
        if any(pattern.search(stack) for pattern in patterns for stack in stacks):
            passed_over.add(lines)
        elif (earlier := by_lines.setdefault(lines, race)) is not race:
            by_lines[lines] = dataclasses.replace(
                earlier,
                ranks=sorted({*earlier.ranks, *race.ranks}),
                count=earlier.count + race.count,
            )
    return list(by_lines.values()), len(passed_over - by_lines.keys())


def known_races_met(state: JobState) -> list[str]:
    """Those that `races_in` leaves out by itself."""
    return sorted({known for race in _by_stacks(state, []) if (known := _known_as(race))})


def _known_as(race: Race) -> str | None:
    return known_race_in([race.first.stack, race.second.stack])


def count_unlogged(state: JobState) -> int:
    """The pairs of stacks that came after the log had all that it keeps."""
    return len({e.key for e in state.all(events.RaceMet)} - {e.key for e in state.all(events.Race)})


def _by_stacks(state: JobState, ranks: list[RankResult]) -> Iterator[Race]:
    rank_of = {result.pid: result.rank for result in ranks}
    met_by: dict[int, set[int]] = {}
    for met in state.all(events.RaceMet):
        if met.pid in rank_of:
            met_by.setdefault(met.key, set()).add(rank_of[met.pid])
    # Two ranks may both have been first.
    for key, event in {event.key: event for event in state.all(events.Race)}.items():
        yield Race(
            kind=event.type,
            missing=event.missing,
            ranks=sorted(met_by.get(key, ())),
            count=max(state.counters.get(Count.RACES, key), 1),
            seconds=state.seconds(event),
            first=_access_in(event, "first"),
            second=_access_in(event, "second"),
        )


def _access_in(event: events.Race, side: str) -> Access:
    op, writes, stream, source, stack = (
        getattr(event, f"{side}_{field.name}") for field in dataclasses.fields(Access)
    )
    return Access(op.removeprefix("aten::"), bool(writes), stream, source, stack.splitlines())


def with_race(diagnosis: Diagnosis, races: list[Race], ranks: list[RankResult]) -> Diagnosis:
    """The earliest race is the cause, unless something else went wrong before it."""
    if not races:
        return diagnosis
    race = min(races, key=lambda race: race.seconds)
    running = (r for r in ranks if (r.started_seconds or 0) <= race.seconds)
    attempt = max((r.attempt for r in running if r.rank in race.ranks), default=1)
    who = f" on {named(race.ranks)}" if race.ranks else ""
    finding = Finding(
        RACE, f"a race{who}: {gist_of(race)}", race.ranks, race.seconds, [], [], attempt
    )
    others = [other for other in diagnosis.findings if other.cause is not STRAGGLER]
    is_first = all(race.seconds < other.seconds for other in others)
    if is_first and (others or diagnosis.cause in (NONE, STRAGGLER)):
        return Diagnosis(race.ranks, finding.summary, RACE, [finding, *diagnosis.findings])
    return dataclasses.replace(diagnosis, findings=[*diagnosis.findings, finding])


def gist_of(race: Race) -> str:
    first, second = (f"{access.op}{at(access.source)}" for access in (race.first, race.second))
    return f"{second} {_ENDINGS.get(race.kind, 'races with {}').format(first)}"


def describe_access(access: Access) -> str:
    """As in "add_ writes on the default stream at train.py:9"."""
    text = f"{access.op} {'writes' if access.writes else 'reads'} on {access.stream}"
    innermost = access.stack[0] if access.stack else ""
    says_nothing = innermost.startswith(f"{access.source} in ") or innermost.endswith(access.op)
    inside = "" if says_nothing or not innermost else f" (in {os.path.basename(innermost)})"
    return text + at(access.source) + inside


def describe_fix(race: Race) -> str:
    first, second = race.first, race.second
    before = f"before {second.op}{at(second.source)}"
    if race.missing == "record_stream":
        return f"call record_stream on the tensor, with {first.stream}, before it is freed"
    if race.missing == "wait":
        return f"call wait() on the work of {first.op}, on {second.stream}, {before}"
    if race.missing == "synchronize":
        return f"call synchronize() on {first.stream}, or on an event after {first.op}, {before}"
    if race.kind == "reuse_after_free":
        before = f"after the tensor of {second.op} is allocated"
    return f"call wait_stream, so that {second.stream} waits for {first.stream}, {before}"

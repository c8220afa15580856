"""Puts the findings in order, and names the first cause."""

import dataclasses
import math

from pgsim.diagnosis import failures
from pgsim.diagnosis.divergence import find_divergence
from pgsim.diagnosis.findings import Diagnosis, Finding, describe, rank_calls
from pgsim.diagnosis.stragglers import find_stragglers
from pgsim.diagnosis.values import find_wrong_values
from pgsim.diagnosis.waits import WaitGraph
from pgsim.record.history import History, Round
from pgsim.words import first_line

# A shorter wait is what any job that is stopped from outside is caught in.
_SHORTEST_BLOCKAGE_SECONDS = 1
_GIVING_UP = ("timeout", "exception", "signal", "exit")


def diagnose(history: History, outcome: str) -> Diagnosis:
    ranks_ever = {member.rank for member in history.members}
    findings = []
    for round_ in history.rounds:
        alarm = failures.first_alarm(round_)
        if alarm is None and outcome == "hung" and round_ is history.rounds[-1]:
            alarm = history.end
        found = [*_troubles(round_, alarm, ranks_ever), find_stragglers(round_)]
        findings += [dataclasses.replace(f, attempt=round_.attempt) for f in found if f]
    causes = [finding for finding in findings if finding.cause != "straggler"]
    causes = causes or (findings if outcome == "completed" else [])
    if not causes and outcome == "completed":
        return Diagnosis([], "nothing went wrong among the ranks", "none")
    if not causes:
        text = "no rank failed or waited for another" if ranks_ever else "no process took a rank"
        return Diagnosis([], f"unknown: {text}", "unknown", findings)
    first = causes[0]
    # Values that differ on two sides name nobody, but the same damage may also show one-sidedly.
    if first.cause == "values" and not first.culprits:
        alike = (f for f in causes if f.cause == "values" and f.attempt == first.attempt)
        first = next((finding for finding in alike if finding.culprits), first)
    return Diagnosis(first.culprits, first.summary, first.cause, findings)


def _troubles(round_: Round, alarm: float | None, ranks_ever: set[int]) -> list[Finding]:
    """The first cause comes first."""
    before = math.inf if alarm is None else alarm
    graph = None if alarm is None else WaitGraph(round_, alarm, ranks_ever)
    ending = _ending(round_, graph, before, ranks_ever) if graph else None
    is_stuck = graph is not None and ending is not None and bool(ending.waits)
    divergence = find_divergence(round_, before, graph.calls if graph and is_stuck else [])
    # What comes of a mismatch is wrong on every rank.
    values = find_wrong_values(round_, divergence.seconds if divergence else before)
    found = sorted(values, key=lambda finding: finding.seconds)
    if divergence and ending and ending.cause in ("unknown", "absent", "extra_call", "cycle"):
        return [*found, dataclasses.replace(divergence, waits=ending.waits)]
    return [*found, *filter(None, (divergence, ending))]


def _ending(round_: Round, graph: WaitGraph, alarm: float, ranks_ever: set[int]) -> Finding | None:
    own, blockage = failures.own_failure(round_), graph.finding()
    came_first = own is not None and (
        blockage is None
        or bool(set(own.culprits) & set(graph.roots))
        or (own.seconds < alarm + 1 and graph.longest_wait < failures.LONG_WAIT_SECONDS)
    )
    links = round_.incidents("link_failed")
    if links and not (own and own.seconds < links[0][0].time):
        return Finding("link", first_line(links[0][0].text), [], links[0][0].time)
    if own and came_first:
        noticed = round_.incidents("timeout", "dismissed")
        later = WaitGraph(round_, max(noticed[0][0].time, alarm), ranks_ever) if noticed else graph
        return dataclasses.replace(own, waits=later.waits(only_on=own.culprits))
    gave_up = [pair for pair in round_.incidents(*_GIVING_UP) if pair[0].time <= alarm]
    was_dismissed = any(pair[0].time <= alarm for pair in round_.incidents("dismissed"))
    if was_dismissed and graph.longest_wait < _SHORTEST_BLOCKAGE_SECONDS:
        return None
    if blockage:
        return blockage
    if graph.calls:
        call = min(graph.calls, key=lambda call: call.issued)
        text = f"unknown: {describe(call)} did not complete, though no rank is seen to be missing"
        return Finding("unknown", text, [], call.issued, rank_calls(graph.calls)[:8])
    if gave_up:
        incident, member = gave_up[0]
        text = failures.describe_incident(incident, [member.rank])
        return Finding(
            "unknown", f"unknown: {text}, but no rank is seen to have held it up", [], alarm
        )
    return None

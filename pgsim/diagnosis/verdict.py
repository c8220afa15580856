"""Puts the findings in order, and names the first cause."""

import dataclasses
import math

from pgsim.base.words import first_line
from pgsim.diagnosis import failures, stale_store
from pgsim.diagnosis.aborted import find_step_on_aborted_output
from pgsim.diagnosis.causes import NO_RANKS, NONE, UNKNOWN
from pgsim.diagnosis.divergence import DIVERGENCE, find_divergence
from pgsim.diagnosis.files import with_files
from pgsim.diagnosis.findings import Diagnosis, Finding, describe, rank_calls
from pgsim.diagnosis.groups import find_group_mismatch
from pgsim.diagnosis.habits import remarks_on
from pgsim.diagnosis.store_wait import STORE, find_failed_store_wait
from pgsim.diagnosis.stragglers import STRAGGLER, find_stragglers
from pgsim.diagnosis.unmatched import describe_unmatched, unmatched_calls
from pgsim.diagnosis.values import VALUES, find_wrong_values
from pgsim.diagnosis.waits import SILENT_DEVICE, WaitGraph
from pgsim.record.calls import Call
from pgsim.record.history import History, IncidentKind, Round

# A shorter wait is what any job that is stopped from outside is caught in.
_SHORTEST_BLOCKAGE_SECONDS = 1
_GIVING_UP: tuple[IncidentKind, ...] = (
    "timeout",
    "watchdog_error",
    "peer_lost",
    "exception",
    "signal",
    "exit",
)


def diagnose(history: History, outcome: str) -> Diagnosis:
    ranks_ever = {member.rank for member in history.members}
    findings = []
    for round_ in history.rounds:
        alarm = failures.first_alarm(round_)
        if alarm is None and outcome == "hung" and round_ is history.rounds[-1]:
            alarm = history.end
        found = [
            *_troubles(round_, alarm, ranks_ever),
            find_step_on_aborted_output(round_, history),
            find_stragglers(round_),
        ]
        findings += [
            dataclasses.replace(with_files(f, round_, history), attempt=round_.attempt)
            for f in found
            if f
        ]
    causes = [finding for finding in findings if finding.cause is not STRAGGLER]
    causes = causes or (findings if outcome == "completed" else [])
    if not causes and outcome == "completed":
        return Diagnosis([], "nothing went wrong among the ranks", NONE)
    if not ranks_ever:
        return Diagnosis([], "no process took a rank, so there is nothing to diagnose", NO_RANKS)
    if not causes:
        return Diagnosis([], "unknown: no rank failed or waited for another", UNKNOWN, findings)
    first = causes[0]
    # Values that differ on two sides name nobody, but the same damage may also show one-sidedly.
    if first.cause is VALUES and not first.culprits:
        alike = (f for f in causes if f.cause is VALUES and f.attempt == first.attempt)
        first = next((finding for finding in alike if finding.culprits), first)
    return Diagnosis(first.culprits, first.summary, first.cause, findings)


def _troubles(round_: Round, alarm: float | None, ranks_ever: set[int]) -> list[Finding]:
    """The first cause comes first."""
    stale = stale_store.find_stale_state(round_)
    if stale and alarm is not None and stale_store.has_ended_the_round(round_, alarm):
        return [stale]
    before = math.inf if alarm is None else alarm
    ending, stuck = _ending_and_stuck_calls(round_, alarm, ranks_ever)
    divergence = find_divergence(round_, before, stuck)
    if divergence and ending and ending.cause.is_wait:
        divergence, ending = dataclasses.replace(divergence, waits=ending.waits), None
    is_unexplained = ending is not None and (
        ending.cause in (UNKNOWN, STORE) or _failed_in_a_call(round_, ending)
    )
    mismatch = find_group_mismatch(round_, is_unexplained=is_unexplained)
    if mismatch and (
        is_unexplained or ending is None or ending.cause.is_wait or ending.cause is SILENT_DEVICE
    ):
        divergence, ending = None, None
    # What comes of a mismatch is wrong on every rank.
    sound_until = min((f.seconds for f in (mismatch, divergence) if f), default=before)
    values = sorted(find_wrong_values(round_, sound_until), key=lambda finding: finding.seconds)
    endings = [_with_remarks(round_, f, stuck) for f in (divergence, ending) if f]
    return [*values, *endings, *filter(None, (mismatch, stale))]


def _ending_and_stuck_calls(
    round_: Round, alarm: float | None, ranks_ever: set[int]
) -> tuple[Finding | None, list[Call]]:
    if alarm is None:
        calls, missing = unmatched_calls(round_)
        return (describe_unmatched(calls, missing) if calls else None), calls
    graph = WaitGraph(round_, alarm, ranks_ever)
    ending = _ending(round_, graph, alarm, ranks_ever)
    return ending, graph.calls if ending and (ending.waits or ending.calls) else []


def _failed_in_a_call(round_: Round, finding: Finding) -> bool:
    lasts = (round_.members[rank].calls[-1:] for rank in finding.culprits if rank in round_.members)
    return finding.cause in (failures.EXCEPTION, failures.SIGNAL) and any(
        c.failed for last in lasts for c in last
    )


def _with_remarks(round_: Round, finding: Finding, stuck: list[Call]) -> Finding:
    if not finding.cause.is_wait and finding.cause not in (DIVERGENCE, SILENT_DEVICE):
        return finding
    # The culprit's own calls say most.
    meetings = dict.fromkeys(call.meeting for call in stuck)
    calls = [call for meeting in meetings for call in round_.meetings.get(meeting, {}).values()]
    calls.sort(key=lambda call: call.rank not in finding.culprits)
    return dataclasses.replace(finding, summary=finding.summary + remarks_on(round_, calls))


def _ending(round_: Round, graph: WaitGraph, alarm: float, ranks_ever: set[int]) -> Finding | None:
    if preemption := failures.preemption(round_, alarm):
        return preemption
    failure, blockage = failures.own_failure(round_), graph.finding()
    own = failure and failure.finding
    came_first = failure is not None and (
        blockage is None
        or bool(set(failure.ranks) & set(graph.roots))
        or (
            failure.incident.time < alarm + 1
            and (
                failure.incident.origin == "own" or graph.longest_wait < failures.LONG_WAIT_SECONDS
            )
        )
    )
    links = round_.incidents("link_failed")
    if links and not (own and own.seconds < links[0][0].time):
        return Finding(failures.LINK, first_line(links[0][0].text), [], links[0][0].time)
    if own and came_first:
        noticed = round_.incidents("timeout", "dump_signal", "dismissed")
        later = WaitGraph(round_, max(noticed[0][0].time, alarm), ranks_ever) if noticed else graph
        return dataclasses.replace(own, waits=later.waits(only_on=own.culprits))
    if any(pair[0].time <= alarm for pair in round_.incidents("preempted")):
        return None  # Every rank ended well.
    gave_up = [pair for pair in round_.incidents(*_GIVING_UP) if pair[0].time <= alarm]
    was_dismissed = any(pair[0].time <= alarm for pair in round_.incidents("dismissed"))
    if was_dismissed and graph.longest_wait < _SHORTEST_BLOCKAGE_SECONDS:
        return None
    if blockage:
        return blockage
    if store := find_failed_store_wait(round_):
        return store
    if graph.calls:
        call = min(graph.calls, key=lambda call: call.issued)
        text = f"unknown: {describe(call)} did not complete, though no rank is seen to be missing"
        return Finding(UNKNOWN, text, [], call.issued, rank_calls(graph.calls)[:8])
    if gave_up:
        incident, member = gave_up[0]
        text = failures.describe_incident(incident, [member.rank])
        return Finding(
            UNKNOWN, f"unknown: {text}, but no rank is seen to have held it up", [], alarm
        )
    return None

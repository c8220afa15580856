"""The diagnosis of dumps, which show where every rank ended up but not what came first."""

import dataclasses

from pgsim.base.words import named
from pgsim.diagnosis import failures
from pgsim.diagnosis.causes import NONE, UNKNOWN
from pgsim.diagnosis.divergence import find_divergence
from pgsim.diagnosis.findings import Diagnosis, Finding, describe, rank_calls
from pgsim.diagnosis.waits import ABSENT, CYCLE, SILENT_DEVICE, WaitGraph
from pgsim.record.history import History, Incident, Round


def diagnose_snapshot(history: History, *, has_hung: bool) -> Diagnosis:
    """Every cause that stands by itself is a first cause."""
    (round_,), end = history.rounds, history.end
    if not has_hung:
        return Diagnosis([], "every call in the dumps has completed", NONE)
    undumped = set(round_.undumped)
    graph = WaitGraph(round_, end, {*round_.members, *undumped})
    findings = _causes_among_the_dumps(round_, graph, end)
    if findings:
        is_inferred = bool(undumped) or findings[0].cause in (SILENT_DEVICE, CYCLE)
        confidence = "likely" if is_inferred else "certain"
    elif 2 * len(undumped) <= len({*round_.members, *undumped}) and (
        lost := WaitGraph(round_, end, set(round_.members)).finding()
    ):
        findings, confidence = [_as_lost(lost)], "possible"
    else:
        finding = _unexplained(round_, graph, end)
        return Diagnosis([], finding.summary, UNKNOWN, [finding])
    culprits = sorted({rank for finding in findings for rank in finding.culprits})
    first = findings[0]
    return Diagnosis(culprits, first.summary, first.cause, findings, confidence)


def _causes_among_the_dumps(round_: Round, graph: WaitGraph, end: float) -> list[Finding]:
    roots = set(graph.roots)

    def is_own(rank: int, incident: Incident) -> bool:
        """A log says that the watchdog is stuck on a rank that only waits, too."""
        is_proven = incident.kind != "stuck_watchdog" or round_.members[rank].first_unseen
        return bool(is_proven) or rank in roots or rank in round_.undumped

    findings = [
        dataclasses.replace(own, waits=graph.waits(only_on=own.culprits))
        for own in failures.breakdowns(round_, is_own)
    ]
    divergence = find_divergence(round_, end, graph.calls)
    if divergence and _is_stuck(divergence, graph):
        return [*findings, divergence]
    return _with_waits(findings, graph)


def _is_stuck(divergence: Finding, graph: WaitGraph) -> bool:
    """Ranks that disagreed and went on did not hang there."""
    open_calls = {(call.rank, call.seq, call.site.op) for call in graph.calls}
    return any(
        (r, call.seq, call.op) in open_calls for call in divergence.calls for r in call.ranks
    )


def _with_waits(findings: list[Finding], graph: WaitGraph) -> list[Finding]:
    explained = {rank for finding in findings for rank in finding.culprits}
    blockage = graph.finding(passing_over=explained)
    if blockage is None or (findings and blockage.cause is CYCLE):
        return findings
    if blockage.cause is CYCLE and any(call.is_transfer for call in graph.calls):
        # Dumps do not show which send belongs to which receive, so the cycle may not be one.
        return []
    return [*findings, dataclasses.replace(blockage, waits=graph.waits(blockage.culprits or None))]


def _as_lost(finding: Finding) -> Finding:
    call = finding.waits[0].call
    waiting = f"{named(call.ranks)} waited in {describe(call)}"
    summary = f"{named(finding.culprits)} left no dump, and {waiting}"
    return dataclasses.replace(finding, cause=ABSENT, summary=summary)


def _unexplained(round_: Round, graph: WaitGraph, end: float) -> Finding:
    if not graph.calls:
        incident, member = round_.incidents()[0]
        text = failures.describe_incident(incident, [member.rank])
        return Finding(UNKNOWN, f"unknown: {text}, but no dump shows who held it up", [], end)
    call = min(graph.calls, key=lambda call: call.issued)
    text = (
        f"unknown: {describe(call)} did not complete, though no rank is seen to be missing. A "
        "device or a link may have stopped. A device that never began the call shows only if the "
        "job sets TORCH_NCCL_ENABLE_TIMING=1"
    )
    return Finding(UNKNOWN, text, [], call.issued, rank_calls(graph.calls)[:8])

"""Where each fault of the plan fired, and what came of it."""

from pgsim.diagnosis.recovery import detection_and_resumption
from pgsim.faults.plan import Plan
from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.history import History
from pgsim.record.state import JobState
from pgsim.report.near_miss import explain_miss, missed_ranks
from pgsim.report.run import FaultResult, Firing


def fault_results(plan: Plan, state: JobState, history: History) -> list[FaultResult]:
    return [_fault_result(plan, index, state, history) for index in range(len(plan.faults))]


def _fault_result(plan: Plan, index: int, state: JobState, history: History) -> FaultResult:
    fault = plan.faults[index]
    firings = [
        Firing(
            event.rank,
            event.step or None,
            event.op or None,
            event.seq or None,
            state.seconds(event),
            event.function or None,
            event.path or None,
        )
        for event in state.all(events.Fired)
        if event.fault == index
    ]
    misses = [explain_miss(plan, index, rank, state) for rank in missed_ranks(plan, index, state)]
    if not firings and not misses:
        misses = ["none of the ranks that it names was on its host"]
    delays: list[float | None] = [None, None]
    if firings and (start := firings[0].seconds):
        times = detection_and_resumption(history, start)
        delays = [time and round(time - start, 6) for time in times]
    return FaultResult(fault.spec, state.counters.get(Count.FIRED, index), firings, misses, *delays)

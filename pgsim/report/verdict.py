"""Decides whether a run passes. The command line, Python, the marker and `explore` all go by it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pgsim.base.words import byte_size, named
from pgsim.diagnosis.races import Race, count_unlogged
from pgsim.faults.plan import Plan
from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.history import History
from pgsim.record.log import MAX_EVENT_LOG_BYTES
from pgsim.record.state import JobState, distinct
from pgsim.report.near_miss import missed_ranks, was_only_unlucky
from pgsim.report.run import EXIT_HUNG, EXIT_PGSIM, EXIT_RACE, FaultResult, Outcome
from pgsim.report.stuck import StuckRank

_MISSES_LISTED = 4


@dataclass(frozen=True)
class Ending:
    status: int
    """The command's, as a shell gives it."""
    interrupt: int | None = None
    real_seconds: float = 0
    skipped_seconds: float = 0
    stuck: list[StuckRank] | None = None
    """Set if the job hung."""
    problems: Sequence[str] = ()
    """What went wrong with the run's own folder."""
    outgrew_the_host: bool = False


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    errors: list[str]
    exit_code: int


def judge(
    ending: Ending,
    plan: Plan,
    faults: list[FaultResult],
    state: JobState,
    history: History,
    races: list[Race],
    options: Mapping[str, Any],
) -> Verdict:
    outcome = _outcome_of(ending, faults, history)
    errors = [
        *ending.problems,
        *_errors_of_the_simulation(state, options.get("allow_unsimulated", ())),
        # With part of the record lost, a fault may well have fired.
        *(() if ending.problems else _errors_of_the_plan(plan, faults, state, outcome)),
    ]
    races_fail = options.get("races") == "fail"
    if races_fail and not races and (unlogged := count_unlogged(state)):
        errors.append(
            f"the ignored races filled the record, so {unlogged} more could not be told from them. "
            "Fix: mend some, or pass --races report"
        )
    if ending.interrupt is not None:
        exit_code = 128 + ending.interrupt
    elif errors:
        exit_code = EXIT_PGSIM
    elif options["expect"] is not None:
        exit_code = int(options["expect"] != outcome)
    else:
        exit_code = {"completed": 0, "failed": ending.status or 1, "hung": EXIT_HUNG}[outcome]
    if not exit_code and races and races_fail:
        exit_code = EXIT_RACE
    return Verdict(outcome, errors, exit_code)


def describe_loss(log_bytes: int) -> str:
    """Why some of the record is missing."""
    if log_bytes >= MAX_EVENT_LOG_BYTES:
        size = byte_size(MAX_EVENT_LOG_BYTES)
        return (
            f"the event log filled its {size}, so later errors went unseen. Fix: run a shorter job"
        )
    return (
        "part of the record could not be written, as on a full disk. Fix: make room, or give "
        "--out another folder"
    )


def _outcome_of(ending: Ending, faults: list[FaultResult], history: History) -> Outcome:
    if ending.stuck is not None:
        return "hung"
    if ending.status or ending.interrupt is not None or _status_hides_a_failure(faults, history):
        return "failed"
    return "completed"


def _status_hides_a_failure(faults: list[FaultResult], history: History) -> bool:
    """As behind a pipe. With no fault, the command may be a test that expects its ranks to fail."""
    firings = [firing.seconds for fault in faults for firing in fault.firings]
    if not firings or not history.rounds:
        return False
    start = min(member.start for member in history.rounds[-1].members.values())
    # Groups of replicas are rounds of their own, and run side by side.
    last = [m for m in history.members if m.end > start and m.is_last_of_its_process]
    if not last or not all(member.process.has_failed for member in last):
        return False
    # Some launchers also end the ranks of a job that has recovered and finished.
    return max(firings) >= start or any(
        (member.incidents and member.incidents[0].kind != "dismissed")
        or any(call.launched and not call.succeeded for call in member.calls)
        for member in last
    )


def _errors_of_the_simulation(state: JobState, allowed: Sequence[str]) -> Iterator[str]:
    yield from distinct(error.message for error in state.all(events.Error))
    for failure in state.all(events.HostMemoryFailed)[:1]:
        yield (
            f"this machine had no memory for {byte_size(failure.bytes)}, though the simulated "
            "device had room. Fix: use a smaller model, fewer ranks or --full-size"
        )
    for name in distinct(event.name for event in state.all(events.Unsimulated)):
        if name not in allowed:
            yield (
                f"{name} was refused, as it is not simulated. If the job can do without it, pass "
                f"--allow-unsimulated {shlex.quote(name)}"
            )


def _errors_of_the_plan(
    plan: Plan, faults: list[FaultResult], state: JobState, outcome: Outcome
) -> Iterator[str]:
    world_size = max((event.world_size for event in state.all(events.Rank)), default=0)
    if 0 < world_size < plan.hosts:
        yield f"hosts is {plan.hosts}, but the job had {world_size} ranks"
    for index, (fault, result) in enumerate(zip(plan.faults, faults, strict=True)):
        closest = "; ".join(result.misses[:_MISSES_LISTED])
        missed = [
            r for r in missed_ranks(plan, index, state) if not was_only_unlucky(index, r, state)
        ]
        if not result.fired:
            yield f"the fault '{fault.spec}' never fired: {closest}"
        elif fault.kind.breaks == "store" and not state.counters.get(Count.STORE_SERVERS):
            yield f"the fault '{fault.spec}' found no TCPStore in the job to stop"
        elif not isinstance(fault.ranks, str) and max(fault.ranks) >= world_size:
            yield (
                f"the fault '{fault.spec}' names rank {max(fault.ranks)}, but the job had "
                f"{world_size} ranks"
            )
        # In a job that did not complete, the first firing may have kept the others from coming.
        elif missed and outcome == "completed":
            yield f"the fault '{fault.spec}' missed {named(missed)}: {closest}"

"""Turns what a job left in its folder into the report."""

from collections.abc import Iterator
from typing import Any

from pgsim.base.words import counted
from pgsim.diagnosis.files import damaged_reads
from pgsim.diagnosis.findings import OUTGREW_THE_HOST, Diagnosis
from pgsim.diagnosis.hazards import FirstLaunch, hazards_in
from pgsim.diagnosis.races import count_unlogged, known_races_met, races_in, with_race
from pgsim.diagnosis.verdict import diagnose
from pgsim.faults.plan import Plan
from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.folder import RunFolder
from pgsim.record.history import History
from pgsim.record.processes import rank_results, signal_name
from pgsim.record.reader import read_history
from pgsim.record.state import JobState, distinct
from pgsim.report.firings import fault_results
from pgsim.report.memory import notes_on_memory
from pgsim.report.run import Run
from pgsim.report.storage import notes_on_power_losses
from pgsim.report.verdict import Ending, judge

Setup = dict[str, Any]
"""The fields of the report that are known before the job starts."""


def conclude(
    folder: RunFolder, setup: Setup, plan: Plan, state: JobState, ending: Ending
) -> tuple[Run, Plan, History]:
    """The plan comes back resolved."""
    world_size = setup["options"]["world_size"] or next(
        (e.world_size for e in state.all(events.Rank)), None
    )
    plan = plan.resolved(world_size) if world_size else plan
    seconds = ending.real_seconds + ending.skipped_seconds
    history, ranks = read_history(folder, state, seconds), rank_results(state, folder)
    faults = fault_results(plan, state, history)
    races, ignored = races_in(state, ranks, setup["options"].get("ignore_races", ()))
    verdict = judge(ending, plan, faults, state, history, races, setup["options"])
    if ending.problems:
        diagnosis = Diagnosis()
    elif ending.outgrew_the_host:
        # The ranks that were furthest behind would look guilty.
        diagnosis = Diagnosis(summary=OUTGREW_THE_HOST)
    else:
        diagnosis = diagnose(history, verdict.outcome)
    launches = [FirstLaunch(e.pid, state.seconds(e), e.op) for e in state.all(events.FirstLaunch)]
    # Once ranks are out of step their calls pair up wrongly, and any order would look opposite.
    are_in_step = verdict.outcome == "completed" and not diagnosis.cause.spoils_result
    run = Run(
        outcome=verdict.outcome,
        exit_code=verdict.exit_code,
        command_exit_code=ending.status,
        interrupted_by=None if ending.interrupt is None else signal_name(ending.interrupt),
        errors=verdict.errors,
        attempts=max((rank.attempt for rank in ranks), default=1),
        seed=plan.seed,
        real_seconds=round(ending.real_seconds, 3),
        simulated_seconds=round(seconds, 3),
        faults=faults,
        ranks=ranks,
        used_devices=state.counters.get(Count.CONTEXTS) > 0,
        unsimulated=distinct(event.name for event in state.all(events.Unsimulated)),
        folder=folder.path,
        stuck=ending.stuck or [],
        diagnosis=with_race(diagnosis, races, ranks),
        backends=sorted({event.name for event in state.all(events.Backend)}),
        notes=[
            *distinct(note.text for note in state.all(events.Note)),
            *(hazards_in(history, launches) if are_in_step else []),
            *notes_on_power_losses(state),
            *distinct(damaged_reads(history, diagnosis.findings)),
            *notes_on_memory(state, ranks, setup["options"]),
            *_notes_on_races(state, ignored),
        ],
        races=races,
        **setup,
    )
    return run, plan, history


def _notes_on_races(state: JobState, ignored: int) -> Iterator[str]:
    if ignored:
        yield f"--ignore-race passed over {counted(ignored, 'race')}"
    for known in known_races_met(state):
        yield f"a known race was passed over: {known}"
    if unlogged := count_unlogged(state):
        yield f"the record had no room for {unlogged} more pairs of stacks that race"

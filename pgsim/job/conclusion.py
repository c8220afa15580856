"""Turns what a job left in its folder into the report."""

import json
import platform
from dataclasses import dataclass
from typing import Any, Literal

import pgsim
from pgsim._boot.sitecustomize import MAX_EVENT_LOG_BYTES
from pgsim.diagnosis.findings import Diagnosis
from pgsim.diagnosis.verdict import diagnose
from pgsim.faults.plan import Plan
from pgsim.job import report
from pgsim.job.environment import tuning_in
from pgsim.job.folder import RunFolder
from pgsim.job.hang import StuckRank
from pgsim.job.ranks import rank_results, signal_name
from pgsim.job.report import Run
from pgsim.job.request import Request
from pgsim.job.state import JobState
from pgsim.native.installation import Torch
from pgsim.record.history import History, read_history

SETUP_FILE = "job/setup.json"

Setup = dict[str, Any]
"""The fields of the report that are known before the job starts."""


@dataclass(frozen=True)
class Ending:
    return_code: int
    interrupt: int | None
    real_seconds: float
    skipped_seconds: float
    stuck: list[StuckRank] | None
    """Set if the job hung."""


def write_setup(folder: RunFolder, request: Request, torch: Torch) -> Setup:
    def number(name: str) -> int | None:
        return int(request.device_settings[name]) if name in request.device_settings else None

    setup = {
        "command": request.command,
        "cwd": str(request.cwd),
        "options": {
            "device": request.device,
            "hardware": request.hardware,
            "world_size": request.world_size,
            "restarts": request.restarts,
            "hosts": request.plan.hosts,
            "mismatch": request.device_settings.get("PGSIM_MISMATCH"),
            "send_buffer": number("PGSIM_SEND_BUFFER"),
            "devices": number("PGSIM_DEVICES"),
            "device_memory": number("PGSIM_DEVICE_MEMORY"),
            "clock": request.clock,
            "deadline": request.deadline,
            "allow_unsimulated": request.allow_unsimulated,
            "expect": request.expect,
        },
        "versions": {
            "pgsim": pgsim.__version__,
            "torch": torch.version,
            **({"torch_npu": torch.npu_version} if torch.npu_version else {}),
            "python": platform.python_version(),
        },
        "environment": tuning_in(request.environment),
    }
    folder.write(SETUP_FILE, json.dumps({"format": report.FORMAT, **setup}, indent=2))
    return setup


def conclude(
    folder: RunFolder, setup: Setup, plan: Plan, state: JobState, ending: Ending
) -> tuple[Run, Plan, History]:
    """The plan comes back resolved."""
    world_size = setup["options"]["world_size"] or report.world_size_of(state)
    plan = plan.resolved(world_size) if world_size else plan
    seconds = ending.real_seconds + ending.skipped_seconds
    history, ranks = read_history(folder, state, seconds), rank_results(state, folder)
    faults = report.fault_results(plan, state, history)
    errors = report.errors_of(plan, faults, state)
    status = ending.return_code if ending.return_code >= 0 else 128 - ending.return_code
    outcome: Literal["completed", "failed", "hung"] = "hung"
    if ending.stuck is None:
        outcome = "completed" if status == 0 and ending.interrupt is None else "failed"

    if ending.interrupt is not None:
        exit_code = 128 + ending.interrupt
    elif errors:
        exit_code = report.EXIT_PGSIM
    elif (expected := setup["options"]["expect"]) is not None:
        exit_code = int(expected != outcome)
    else:
        exit_code = report.EXIT_HUNG if outcome == "hung" else status

    events = folder.job / "events.jsonl"
    if events.exists() and events.stat().st_size >= MAX_EVENT_LOG_BYTES:
        diagnosis = Diagnosis(summary="unknown: the event log filled up before the job ended")
    else:
        diagnosis = diagnose(history, outcome)
    run = Run(
        outcome=outcome,
        exit_code=exit_code,
        command_exit_code=status,
        interrupted_by=None if ending.interrupt is None else signal_name(ending.interrupt),
        errors=errors,
        attempts=max((rank.attempt for rank in ranks), default=1),
        seed=plan.seed,
        real_seconds=round(ending.real_seconds, 3),
        simulated_seconds=round(seconds, 3),
        faults=faults,
        ranks=ranks,
        used_devices=state.counters["contexts"] > 0,
        unsimulated=state.distinct("unsimulated", "name"),
        folder=folder.path,
        stuck=ending.stuck or [],
        diagnosis=diagnosis,
        backends=sorted(state.distinct("backend", "name")),
        notes=state.distinct("note", "text"),
        **setup,
    )
    return run, plan, history

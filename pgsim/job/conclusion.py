"""Turns what a job left in its folder into the report."""

import json
import platform
from collections import Counter
from typing import Any

import psutil

import pgsim
from pgsim.diagnosis.findings import Diagnosis
from pgsim.diagnosis.verdict import diagnose
from pgsim.faults.plan import Plan
from pgsim.job import report
from pgsim.job.environment import tuning_in
from pgsim.job.folder import RunFolder
from pgsim.job.ranks import RankResult, rank_results, signal_name
from pgsim.job.report import Run
from pgsim.job.request import Request
from pgsim.job.secrets import Secrets
from pgsim.job.state import JobState
from pgsim.job.verdict import Ending, judge
from pgsim.native.installation import Torch
from pgsim.record.history import History, read_history
from pgsim.words import byte_size

SETUP_FILE = "job/setup.json"

Setup = dict[str, Any]
"""The fields of the report that are known before the job starts."""


def write_setup(folder: RunFolder, request: Request, torch: Torch, secrets: Secrets) -> Setup:
    def number(name: str) -> int | None:
        return int(request.device_settings[name]) if name in request.device_settings else None

    setup = {
        "command": secrets.shown_command(request.command),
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
        "environment": secrets.shown_environment(tuning_in(request.environment)),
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
    verdict = judge(ending, plan, faults, state, history, setup["options"])
    if ending.problems:
        diagnosis = Diagnosis(summary="unknown: the record is not whole")
    else:
        diagnosis = diagnose(history, verdict.outcome)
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
        used_devices=state.counters["contexts"] > 0,
        unsimulated=state.distinct("unsimulated", "name"),
        folder=folder.path,
        stuck=ending.stuck or [],
        diagnosis=diagnosis,
        backends=sorted(state.distinct("backend", "name")),
        notes=[*state.distinct("note", "text"), *_notes_on_memory(state, ranks)],
        **setup,
    )
    return run, plan, history


def _notes_on_memory(state: JobState, ranks: list[RankResult]) -> list[str]:
    """Device memory is the host's, and the kernel grants more of it than there is."""
    attempts = {str(rank.pid): rank.attempt for rank in ranks}
    totals: Counter[int] = Counter()
    for name, size in state.counters.items():
        if name.startswith("peak_bytes/"):
            totals[attempts.get(name.split("/")[1], 1)] += size
    held, there = max(totals.values(), default=0), psutil.virtual_memory().total
    if held <= there:
        return []
    return [
        f"the devices held {byte_size(held)} and this machine has {byte_size(there)}; a job that "
        "writes to that much is killed for the machine's lack of memory, and not the devices'"
    ]

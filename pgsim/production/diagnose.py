"""`pgsim.diagnose`: a real job's dumps, to a report, a page and a plan."""

import contextlib
import os
import shlex
import time
from pathlib import Path

from pgsim.base.errors import UsageError
from pgsim.base.secrets import Secrets
from pgsim.base.values import MAX_HOSTS, MAX_RANKS
from pgsim.base.version import __version__
from pgsim.diagnosis.snapshots import diagnose_snapshot
from pgsim.faults.plan import make_plan
from pgsim.job.out_folder import open_run_folder, require_usable, unwritable
from pgsim.production.dump import HCCL_GROUP_PREFIX
from pgsim.production.evidence import Evidence, gather
from pgsim.production.reproduction import reproduce
from pgsim.production.snapshot import Snapshot
from pgsim.record.folder import RunFolder, write_whole
from pgsim.report.run import Run
from pgsim.report.views import write_views

_RANKS_OF_A_HOST = 8


def diagnose(dumps: str | os.PathLike[str], *, out: str | os.PathLike[str] | None = None) -> Run:
    """Reads the flight recorder dumps and the logs under a folder, as `pgsim diagnose` does.

    The result's folder has report.json, report.html and plan.json. Raises UsageError if there is
    nothing to read.
    """
    began, source = time.monotonic(), Path(dumps)
    if out is not None:
        if not os.fspath(out) or source.resolve().is_relative_to(Path(out).resolve()):
            raise UsageError(f"out is {str(out)!r}, which holds the dumps; expected another folder")
        require_usable(Path(out))
    evidence = gather(source)
    snapshot = Snapshot(evidence)
    history, secrets = snapshot.history, Secrets.of([], os.environ)
    diagnosis = diagnose_snapshot(history, has_hung=snapshot.has_hung)
    faults, notes = reproduce(diagnosis, history.rounds[0])
    size = min(evidence.world_size, MAX_RANKS)
    plan = make_plan(faults, seed=0, hosts=min(-(-size // _RANKS_OF_A_HOST), MAX_HOSTS))
    with open_run_folder(None if out is None else Path(out)) as folder:
        command = ["pgsim", "run", "--plan", str(folder.plan), "-n", str(size)]
        run = Run(
            outcome="hung" if snapshot.has_hung else "completed",
            exit_code=0,
            command_exit_code=0,
            interrupted_by=None,
            errors=[],
            attempts=1,
            seed=plan.seed,
            real_seconds=round(time.monotonic() - began, 3),
            simulated_seconds=round(history.end, 3),
            faults=[],
            ranks=[member.process for member in history.members],
            used_devices=True,
            unsimulated=[],
            command=[],
            cwd=os.getcwd(),
            options={"device": _device_of(evidence), "hardware": True, "expect": None},
            versions={"pgsim": __version__, **_libraries_of(evidence)},
            folder=folder.path,
            stuck=[],
            diagnosis=diagnosis,
            backends=[],
            notes=[*notes, *evidence.notes],
            environment={},
            dumps=str(source.absolute()),
            reproduction=f"{shlex.join(command)} YOUR_SCRIPT ARGS..." if faults else None,
        )
        try:
            _write_inputs(folder, evidence, plan.to_json(), secrets)
            write_views(run, history, secrets)
            write_whole(folder.report, run.to_json())
        except OSError as error:
            raise unwritable(error, folder.path) from None
    return run


def _write_inputs(folder: RunFolder, evidence: Evidence, plan: str, secrets: Secrets) -> None:
    for unused in (folder.dumps, folder.scratch):
        with contextlib.suppress(OSError):
            unused.rmdir()
    write_whole(folder.output, (f"{secrets.hide(alarm.line)}\n" for alarm in evidence.alarms))
    write_whole(folder.plan, plan)


def _device_of(evidence: Evidence) -> str:
    calls = (dump.entries[0] for dump in evidence.dumps.values() if dump.entries)
    is_npu = any(c.name.startswith("hccl") or c.group.startswith(HCCL_GROUP_PREFIX) for c in calls)
    return "npu" if is_npu else "cuda"


def _libraries_of(evidence: Evidence) -> dict[str, str]:
    versions = sorted({dump.library for dump in evidence.dumps.values()} - {""})
    return (
        {"hccl" if _device_of(evidence) == "npu" else "nccl": ", ".join(versions)}
        if versions
        else {}
    )

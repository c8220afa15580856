"""Runs an earlier run's command again, with the same faults."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

from pgsim.base.errors import UsageError
from pgsim.base.paths import SPAWNED_RANK_SCRIPT
from pgsim.base.secrets import HIDDEN
from pgsim.base.words import named, printable
from pgsim.diagnosis.causes import UNKNOWN
from pgsim.faults.spec import parse_fault
from pgsim.job.environment import tuning_in
from pgsim.job.request import PathLike, Request, make_request
from pgsim.job.supervisor import run_request
from pgsim.record.folder import RunFolder
from pgsim.report.private import Private, read_private
from pgsim.report.run import FaultResult, Run
from pgsim.report.stored import load


def replay(folder: PathLike, *, out: PathLike | None = None, echo: bool = False) -> Run:
    """Runs the job whose run is in `folder` again, as `pgsim replay` does.

    The result comes back whatever its status, as most runs that are replayed have failed.
    """
    return run_request(request_to_repeat(load(Path(folder)), out), echo=echo, check=False)


def request_to_repeat(earlier: Run, out: PathLike | None) -> Request:
    if earlier.dumps:
        advice = f"; run {earlier.reproduction}" if earlier.reproduction else ""
        raise UsageError(
            f"{str(earlier.folder)!r} is a diagnosis of dumps, with no command{advice}"
        )
    if out is not None and Path(out).resolve().is_relative_to(earlier.folder.resolve()):
        raise UsageError(f"out is {str(out)!r}, in the run to replay; expected another folder")
    folder = RunFolder(earlier.folder)
    call = folder.spawned_call.read_bytes() if folder.spawned_call.exists() else None
    recorded = read_private(folder) or _from_the_report(earlier)
    untuned = {name: os.environ[name] for name in os.environ.keys() - tuning_in(os.environ)}
    request = make_request(
        recorded.command if call is None else [SPAWNED_RANK_SCRIPT],
        plan=folder.plan,
        out=out,
        cwd=earlier.cwd,
        env={**untuned, **recorded.environment},
        **earlier.options,
    )
    return dataclasses.replace(request, spawned_call=call)


def _from_the_report(earlier: Run) -> Private:
    for text in (*earlier.command, *earlier.environment.values()):
        if HIDDEN in text:
            raise UsageError(
                f"the run had a secret in {text!r}, and its job/private.json is missing or "
                "cannot be read; expected to be replayed by its owner, with that file"
            )
    return Private(earlier.command, earlier.environment)


def describe_replay(earlier: Run, later: Run) -> str:
    lines = [f"the replay differs: {line}" for line in _differences(earlier, later)]
    advice = "a replay repeats the faults, but not the ranks' interleaving or the job's own files"
    lines = [*lines, advice] if lines else ["the replay ended as the first run did"]
    return "".join(f"pgsim: {printable(line)}\n" for line in lines)


def _differences(earlier: Run, later: Run) -> Iterator[str]:
    if earlier.outcome != later.outcome:
        yield f"the outcome was {earlier.outcome}, and is now {later.outcome}"
    for before, after in zip(earlier.faults, later.faults, strict=False):
        if _places(before) != _places(after):
            yield f"'{after.spec}' did not fire at the same places"
    culprits = [
        named(run.diagnosis.culprits) if run.diagnosis.culprits else "nobody"
        for run in (earlier, later)
    ]
    if earlier.diagnosis.cause is not UNKNOWN and culprits[0] != culprits[1]:
        yield f"the diagnosis named {culprits[0]}, and now names {culprits[1]}"
    for name, version in earlier.versions.items():
        if earlier.outcome != later.outcome and later.versions.get(name) != version:
            yield f"{name} was {version}, and is now {later.versions.get(name)}"


def _places(fault: FaultResult) -> list[str]:
    # Which rank is first to bring a link, a host or the store down depends on timing.
    has_rank = not parse_fault(fault.spec).kind.job_wide
    return sorted(repr((has_rank and f.rank, f.step, f.op, f.seq)) for f in fault.firings)

"""The few lines that follow a job's output."""

import itertools
import re
from collections.abc import Iterator

from pgsim.diagnosis.findings import Diagnosis, describe
from pgsim.job.hang import describe_wait
from pgsim.job.ranks import RankResult
from pgsim.job.report import FaultResult, Firing, Run
from pgsim.words import duration, named, printable

_MAX_LISTED = 4
_PLAIN_PATH = "choose the library's plain PyTorch path, such as an unfused optimizer or attention"
_WAYS_ROUND = {
    "Capture|Graph": "turn CUDA graphs off for this run; the same operators then run one by one",
    "(?i)kernel|cuModule|cuLibrary": f"a CUDA kernel cannot run here; {_PLAIN_PATH}",
    "cuGetExportTable": "a library brings its own CUDA runtime, which needs a real driver; "
    + _PLAIN_PATH,
}


def summarize(run: Run, *, with_folder: bool = True, is_whole: bool = True) -> str:
    so_far = f"the record of the job ends after {run.simulated_seconds:.1f} s (seed {run.seed})"
    lines = [
        _describe_ending(run) if is_whole else so_far,
        *_details(run),
        *([f"the report is in {run.folder}"] * with_folder),
    ]
    return "".join(f"pgsim: {printable(line)}\n" for line in lines)


def _describe_ending(run: Run) -> str:
    ending = f"was interrupted by {run.interrupted_by}" if run.interrupted_by else run.outcome
    status = f" with status {run.command_exit_code}" * bool(
        run.command_exit_code and run.outcome != "hung"
    )
    real = f", in {run.real_seconds:.1f} s of real time" * (
        run.simulated_seconds - run.real_seconds >= 1
    )
    return f"the job {ending}{status} after {run.simulated_seconds:.1f} s{real} (seed {run.seed})"


def _details(run: Run) -> Iterator[str]:
    for fault in run.faults:
        if fault.fired:
            yield from _describe_fault(fault)
    yield from _describe_hang(run) if run.outcome == "hung" else _describe_ranks(run)
    yield from _describe_diagnosis(run.diagnosis, run.attempts)
    yield from warnings_of(run)


def warnings_of(run: Run) -> Iterator[str]:
    """What a reader must know besides the outcome, the faults and the diagnosis."""
    if run.options["device"] == "cpu":
        yield "  the device was the cpu, so faults went into Gloo"
    elif not run.used_devices and not run.options["hardware"]:
        yield "  no process used a simulated device"
    for name in run.unsimulated[:_MAX_LISTED]:
        yield f"  refused, as it is not simulated: {name}"
    yield from (
        f"    {way}"
        for sign, way in _WAYS_ROUND.items()
        if re.search(sign, "\n".join(run.unsimulated))
    )
    yield from (f"  {note}" for note in run.notes)
    expected = run.options["expect"]
    if expected and expected != run.outcome:
        yield f"expected the outcome {expected}, but it is {run.outcome}"
    for error in run.errors:
        yield f"error: {error}"


def _describe_diagnosis(diagnosis: Diagnosis, attempts: int) -> Iterator[str]:
    if diagnosis.cause == "none":
        return
    yield f"diagnosis: {diagnosis.summary}"
    for finding in diagnosis.findings[:_MAX_LISTED]:
        if finding.summary != diagnosis.summary:
            yield f"  also{f', in attempt {finding.attempt}' * (attempts > 1)}: {finding.summary}"
        for wait in finding.waits[:_MAX_LISTED] if finding.cause != "cycle" else []:
            yield f"  {named(wait.call.ranks)} waited for {named(wait.on)} in {describe(wait.call)}"


def _describe_fault(fault: FaultResult) -> Iterator[str]:
    places = [_describe_firing(firing) for firing in fault.firings[:_MAX_LISTED]]
    more = f" and {fault.fired - _MAX_LISTED} more" * (fault.fired > _MAX_LISTED)
    yield f"  '{fault.spec}' fired on {', '.join(places)}{more}"
    if fault.seconds_to_detection is not None:
        back = fault.seconds_to_resumption
        resumed = "" if back is None else f", and at work again after {duration(back)}"
        yield f"    noticed after {duration(fault.seconds_to_detection)}{resumed}"
    for miss in fault.misses[:_MAX_LISTED]:
        yield f"    but not everywhere: {miss}"


def _describe_firing(firing: Firing) -> str:
    details = [
        firing.step and f"step {firing.step}",
        firing.op,
        firing.seq and f"SeqNum={firing.seq}",
    ]
    known = ", ".join(str(detail) for detail in details if detail)
    return f"rank {firing.rank}" + f" ({known})" * bool(known)


def _describe_ranks(run: Run) -> Iterator[str]:
    def fate(rank: RankResult) -> tuple[int, str]:
        if rank.signal:
            return rank.attempt, f"ended by {rank.signal}"
        known = rank.exit_code is not None
        return rank.attempt, f"exited with {rank.exit_code}" if known else "ended unobserved"

    for (attempt, ending), group in itertools.groupby(sorted(run.ranks, key=fate), key=fate):
        numbers = [rank.rank for rank in group]
        prefix = f"attempt {attempt}: " * (run.attempts > 1)
        yield f"  {prefix}{named(numbers)} {ending}"


def _describe_hang(run: Run) -> Iterator[str]:
    yield f"  it made no progress for {run.options['deadline']:g} s"
    alike: dict[tuple[str, str], list[int]] = {}
    for rank in run.stuck:
        # Only the threads' ids would set the ranks apart.
        stack = re.sub(r"(Current t|T)hread 0x[0-9a-f]+", "Thread", rank.stack)
        stack = stack.replace("Thread (most recent call first):\n  <no Python frame>\n", "")
        alike.setdefault((describe_wait(rank), stack), []).append(rank.rank)
    for (wait, stack), numbers in alike.items():
        yield f"  {named(numbers)}: {wait}"
        yield from (f"    {line}" for line in stack.splitlines() if line)

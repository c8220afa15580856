"""The few lines that follow a job's output. However long the job, they stay few."""

import itertools
import re
from collections.abc import Iterable, Iterator

from pgsim.base.words import abridged, byte_size, counted, duration, first_line, named, printable
from pgsim.diagnosis.causes import NO_RANKS, NONE
from pgsim.diagnosis.files import short_path
from pgsim.diagnosis.findings import Diagnosis, Finding, describe
from pgsim.diagnosis.races import Race, describe_access, describe_fix, gist_of
from pgsim.diagnosis.waits import CYCLE
from pgsim.faults.spec import parse_fault
from pgsim.record.folder import RunFolder
from pgsim.record.processes import RankResult
from pgsim.report.run import FaultResult, Firing, Run
from pgsim.report.stuck import describe_wait
from pgsim.vendors import vendor_of

_MAX_LISTED = 4
_MAX_LINES_OF_A_KIND = 12
_MAX_STACK_LINES = 24
_MAX_FRAMES_OF_AN_ABSENT_RANK = 8
_LONGEST_LINE = 1000
_PLAIN_PATH = "choose the library's plain PyTorch path, such as an unfused optimizer or attention"
_WAYS_ROUND = {
    "Capture|Graph|graph|captured": "turn CUDA graphs off for this run; the same operators then "
    "run one by one",
    "ShareableHandle": "turn expandable segments off, as only ordinary memory can be shared",
    "(?i)kernel|cuModule|cuLibrary": f"a CUDA kernel cannot run here; {_PLAIN_PATH}",
    "cuGetExportTable": "a library brings its own CUDA runtime, which needs a real driver; "
    + _PLAIN_PATH,
}


def summarize(run: Run, *, with_folder: bool = True, is_whole: bool = True) -> str:
    so_far = f"the record of the job ends after {run.simulated_seconds:.1f} s (seed {run.seed})"
    faults = (line for fault in run.faults if fault.fired for line in _describe_fault(fault))
    lines = [
        _describe_ending(run) if is_whole else so_far,
        *_few(faults, 2 * _MAX_LINES_OF_A_KIND),
        *_describe_fates(run),
        *_describe_diagnosis(run.diagnosis, run.attempts),
        *describe_races(run.races),
        *warnings_of(run),
        *([f"to give your job the same failure: {run.reproduction}"] if run.reproduction else []),
    ]
    if with_folder and RunFolder(run.folder).report.exists():
        lines.append(f"the report is in {run.folder}")
    return "".join(f"pgsim: {_shortened(printable(line))}\n" for line in lines)


def why_it_fails(run: Run) -> str:
    """One line, for a run whose status is not 0."""
    if run.errors and run.options["expect"] in (None, run.outcome):
        return run.errors[0]
    if run.fails_only_for_races:
        return f"the job has a race: {gist_of(run.races[0])}"
    cause = "" if run.outcome == "completed" else f": {run.diagnosis.summary}"
    # The first cause is often the planned fault, and the job's own failure that of a restart.
    findings = [finding for finding in run.diagnosis.findings if finding.attempt == run.attempts]
    if cause and findings and findings[0].summary != run.diagnosis.summary and run.attempts > 1:
        cause += f"; then, in attempt {run.attempts}, {findings[0].summary}"
    return f"the job {run.outcome}, but expect is {run.options['expect']!r}{cause}"


def warnings_of(run: Run) -> Iterator[str]:
    """What a reader must know besides the outcome, the faults and the diagnosis."""
    if (confidence := run.diagnosis.confidence) and run.diagnosis.culprits:
        yield f"  it is {confidence} that the cause lies with {named(run.diagnosis.culprits)}"
    if run.outcome == "failed" and not run.command_exit_code and not run.interrupted_by:
        yield "  every rank failed, but the command exited with 0; a pipe may hide its status"
    if not vendor_of(run.options["device"]).has_device:
        yield "  the device was the cpu, so faults went into Gloo"
    elif not run.used_devices and not run.options["hardware"]:
        yield "  no process used a simulated device"
    yield from _few(f"  refused, as it is not simulated: {name}" for name in run.unsimulated)
    for sign, way in _WAYS_ROUND.items():
        if re.search(sign, "\n".join(run.unsimulated)):
            yield f"    {way}"
    yield from _few(f"  {note}" for note in run.notes)
    if run.output_bytes_dropped:
        yield f"  output.log lacks {byte_size(run.output_bytes_dropped)} from the middle"
    if run.fails_only_for_races:
        yield "error: a race gives status 123. To pass over one, use --ignore-race REGEX"
    expected = run.options["expect"]
    if expected and expected != run.outcome:
        yield f"expected the outcome {expected}, but it is {run.outcome}"
    yield from _few(f"error: {error}" for error in run.errors)


def describe_races(races: list[Race]) -> Iterator[str]:
    for race in races[:_MAX_LISTED]:
        who = f" on {named(race.ranks)}" if race.ranks else ""
        times = "once" if race.count == 1 else f"{race.count} times"
        yield f"race: {race.kind.replace('_', ' ')}, {times}{who}"
        yield f"  first:  {describe_access(race.first)}"
        yield f"  second: {describe_access(race.second)}"
        yield f"  fix:    {describe_fix(race)}"
    if left_out := len(races[_MAX_LISTED:]):
        yield f"  report.json has {counted(left_out, 'more race')}"


def _few(lines: Iterable[str], most: int = _MAX_LINES_OF_A_KIND) -> list[str]:
    return abridged(list(lines), most, "  ... report.json has the {} lines that are left out here")


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else first_line(line, _LONGEST_LINE)


def _describe_fates(run: Run) -> Iterable[str]:
    if run.dumps:
        return []
    return _describe_hang(run) if run.outcome == "hung" else _few(_describe_ranks(run))


def _describe_ending(run: Run) -> str:
    if run.dumps:
        state = "the job had hung" if run.outcome == "hung" else "every call had completed"
        return f"by what {named(rank.rank for rank in run.ranks)} left in {run.dumps}, {state}"
    text = f"the job was interrupted by {run.interrupted_by}"
    if not run.interrupted_by:
        text = f"the job {run.outcome}"
    if run.command_exit_code and run.outcome != "hung":
        text += f" with status {run.command_exit_code}"
    text += f" after {run.simulated_seconds:.1f} s"
    if run.simulated_seconds - run.real_seconds >= 1:
        text += f", in {run.real_seconds:.1f} s of real time"
    return f"{text} (seed {run.seed})"


def _describe_diagnosis(diagnosis: Diagnosis, attempts: int) -> Iterator[str]:
    if diagnosis.cause is NONE:
        return
    if diagnosis.cause is NO_RANKS:
        yield f"  {diagnosis.summary}"
        return
    yield f"diagnosis: {diagnosis.summary}"
    # One of each cause, as a job that restarts may fail in the same way many times.
    firsts: dict[str, Finding] = {}
    for finding in diagnosis.findings:
        firsts.setdefault(finding.cause, finding)
    shown = [
        finding
        for index, finding in enumerate(diagnosis.findings)
        if index < _MAX_LISTED or finding is firsts[finding.cause]
    ]
    # A group that is made again may fail at the same line, which reads exactly the same.
    for lines in dict.fromkeys(tuple(_describe_finding(f, diagnosis, attempts)) for f in shown):
        yield from lines
    if left_out := len(diagnosis.findings) - len(shown):
        yield f"  report.json has {left_out} more of these"


def _describe_finding(finding: Finding, diagnosis: Diagnosis, attempts: int) -> Iterator[str]:
    if finding.summary != diagnosis.summary:
        also = f"also, in attempt {finding.attempt}" if attempts > 1 else "also"
        yield f"  {also}: {finding.summary}"
    if len(finding.stack) > 1:
        yield from (f"    in {line}" for line in finding.stack[:_MAX_FRAMES_OF_AN_ABSENT_RANK])
    for wait in finding.waits[:_MAX_LISTED] if finding.cause is not CYCLE else []:
        yield f"  {named(wait.call.ranks)} waited for {named(wait.on)} in {describe(wait.call)}"


def _describe_fault(fault: FaultResult) -> Iterator[str]:
    places = ", ".join(map(_describe_firing, fault.firings[:_MAX_LISTED]))
    if fault.fired > _MAX_LISTED:
        places += f" and {fault.fired - _MAX_LISTED} more"
    # The rank that sets such a fault off need not be among those that it strikes.
    how = "was set off by" if parse_fault(fault.spec).kind.job_wide else "fired on"
    yield f"  '{fault.spec}' {how} {places}"
    if fault.seconds_to_detection is not None:
        back = fault.seconds_to_resumption
        resumed = "" if back is None else f", and at work again after {duration(back)}"
        yield f"    noticed after {duration(fault.seconds_to_detection)}{resumed}"
    for miss in fault.misses[:_MAX_LISTED]:
        yield f"    but not everywhere: {miss}"


def _describe_firing(firing: Firing) -> str:
    details = [
        firing.step and f"step {firing.step}",
        firing.function,
        f"{firing.op} of {short_path(firing.path)}" if firing.path else firing.op,
        firing.seq and f"SeqNum={firing.seq}",
    ]
    known = ", ".join(str(detail) for detail in details if detail)
    return f"rank {firing.rank} ({known})" if known else f"rank {firing.rank}"


def _describe_ranks(run: Run) -> Iterator[str]:
    def fate(rank: RankResult) -> tuple[int, str]:
        if rank.signal:
            return rank.attempt, f"ended by {rank.signal}"
        known = rank.exit_code is not None
        return rank.attempt, f"exited with {rank.exit_code}" if known else "ended unobserved"

    for (attempt, ending), group in itertools.groupby(sorted(run.ranks, key=fate), key=fate):
        prefix = f"attempt {attempt}: " if run.attempts > 1 else ""
        yield f"  {prefix}{named(rank.rank for rank in group)} {ending}"


def _describe_hang(run: Run) -> Iterator[str]:
    yield f"  it made no progress for {run.options['deadline']:g} s"
    alike: dict[tuple[str, str], list[int]] = {}
    for rank in run.stuck:
        # Only the threads' ids would set the ranks apart.
        stack = re.sub(r"(Current t|T)hread 0x[0-9a-f]+", "Thread", rank.stack)
        stack = stack.replace("Thread (most recent call first):\n  <no Python frame>\n", "")
        alike.setdefault((describe_wait(rank), stack), []).append(rank.rank)
    # A rank that is alone in its place says most.
    places = sorted(alike.items(), key=lambda place: len(place[1]))
    for (wait, stack), numbers in sorted(places[:_MAX_LISTED], key=lambda place: place[1]):
        yield f"  {named(numbers)}: {wait}"
        yield from _few((f"    {line}" for line in stack.splitlines() if line), _MAX_STACK_LINES)
    if others := [number for _, numbers in places[_MAX_LISTED:] for number in numbers]:
        yield f"  report.json has the stacks of {named(others)}"

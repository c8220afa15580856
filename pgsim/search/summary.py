"""What `pgsim explore` prints when it ends."""

import shlex
from collections.abc import Iterator

from pgsim.base.words import counted, named
from pgsim.search.result import Exploration, OpenTrial


def describe_points(result: Exploration) -> Iterator[str]:
    by_place: dict[str, dict[int, int]] = {}
    for point in result.points:
        most = by_place.setdefault(point.place, {})
        most[point.rank] = max(most.get(point.rank, 0), point.nth)
    for place, most in by_place.items():
        for count in sorted(set(most.values())):
            numbers = f"1..{count}" if count > 1 else "1"
            keys = f"step={numbers}" if place == "step" else f"{place} nth={numbers}"
            yield f"{keys}  on {named(rank for rank in most if most[rank] == count)}"
    yield counted(len(result.points), "fault point")
    yield from _describe_cut(result)


def describe_exploration(result: Exploration) -> Iterator[str]:
    found = counted(len(result.bugs), "cause") + " of failure" if result.bugs else "no failure"
    yield f"{found} in {counted(result.trials, 'trial')} (seed {result.seed})"
    for number, bug in enumerate(result.bugs, 1):
        yield f"{number}. {bug.cause} ({counted(bug.trials, 'trial')})"
        yield f"   {bug.detail}"
        label = "minimal plan" if bug.is_minimal else "plan, not fully shrunk"
        yield f"   {label}: {_as_options(bug.faults)}"
        yield f"   pgsim replay {shlex.quote(str(bug.folder))}"
    yield from _describe_open("error", result.errors)
    yield from _describe_open("unfinished", result.unfinished)
    if result.unfired:
        yield f"{counted(result.unfired, 'trial')} proved nothing, as a fault did not fire"
    points = _share(result.points_covered, len(result.points), "fault point")
    faults = _share(result.single_faults_covered, result.single_faults, "single fault")
    yield f"it covered {points}, and {faults}"
    yield from _describe_cut(result)
    if result.is_exhausted:
        yield "every single fault has been tried"
    else:
        yield f"to go on, run the same command with --out {shlex.quote(str(result.folder))}"


def _describe_open(label: str, trials: list[OpenTrial]) -> Iterator[str]:
    alike: dict[str, list[OpenTrial]] = {}
    for trial in trials:
        alike.setdefault(trial.reason, []).append(trial)
    for reason, same in alike.items():
        yield f"{label}: {reason}"
        for trial in same:
            has_run = trial.folder.exists()
            report = f"; pgsim report {shlex.quote(str(trial.folder))}" if has_run else ""
            yield f"   {_as_options(trial.faults)}{report}"


def _describe_cut(result: Exploration) -> Iterator[str]:
    if result.cut_ranks:
        yield (
            f"the job has more points than these: the survey of {named(result.cut_ranks)} was cut "
            "at its limit, and no fault is tried after that; a shorter job has room for all"
        )


def _as_options(faults: list[str]) -> str:
    return " ".join(f"--fault {shlex.quote(spec)}" for spec in faults)


def _share(part: int, whole: int, noun: str) -> str:
    """Rounded down, so that only all of it reads as 100%."""
    return f"{part} of {counted(whole, noun)} ({1000 * part // max(whole, 1) / 10:g}%)"

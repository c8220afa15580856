"""What `pgsim explore` prints when it ends."""

import shlex
from collections.abc import Iterator

from pgsim.search.points import Point
from pgsim.search.search import Exploration
from pgsim.words import counted, named


def describe_points(points: list[Point]) -> Iterator[str]:
    by_place: dict[str, dict[int, int]] = {}
    for point in points:
        most = by_place.setdefault(point.place, {})
        most[point.rank] = max(most.get(point.rank, 0), point.nth)
    for place, most in by_place.items():
        for count in sorted(set(most.values())):
            numbers = "1" + f"..{count}" * (count > 1)
            keys = f"step={numbers}" if place == "step" else f"{place} nth={numbers}"
            yield f"{keys}  on {named(rank for rank in most if most[rank] == count)}"
    yield counted(len(points), "fault point")


def describe_exploration(result: Exploration) -> Iterator[str]:
    found = counted(len(result.bugs), "cause") + " of failure" if result.bugs else "no failure"
    yield (
        f"{found} in {counted(result.trials, 'trial')} over "
        f"{counted(len(result.points), 'fault point')} (seed {result.seed})"
    )
    for number, bug in enumerate(result.bugs, 1):
        yield f"{number}. {bug.cause} ({counted(bug.trials, 'trial')})"
        yield f"   {bug.detail}"
        plan = " ".join(f"--fault {shlex.quote(spec)}" for spec in bug.faults)
        yield f"   {'minimal plan' if bug.is_minimal else 'plan, not fully shrunk'}: {plan}"
        yield f"   pgsim replay {shlex.quote(str(bug.folder))}"
    if result.unfired:
        yield f"{counted(result.unfired, 'trial')} proved nothing, as a fault did not fire"
    if result.is_exhausted:
        yield "every single fault has been tried"
    else:
        yield f"to go on, run the same command with --out {shlex.quote(str(result.folder))}"

"""Which faults a search tries, and in what order."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pgsim.base.errors import UsageError
from pgsim.base.values import shown
from pgsim.faults.keys import TRIGGER_KEYS
from pgsim.faults.spec import parse_fault
from pgsim.search.points import Point

# What recovery code is meant to survive. No restart undoes `corrupt` or `skip`.
USUAL_KINDS = ("kill", "oom", "raise", "hang", "comm_error", "device_error")

# Llama 3's 419 unexpected interruptions, in percent, by what a process group sees of them. They are
# second-hand: taken from summaries of arXiv 2407.21783, and not checked against the paper.
FLEET = {
    "device_error code=illegal_address": 35.3,
    "device_error code=ecc": 21.7,
    "comm_error": 10.0,
    "kill": 7.6,
    "watchdog_stall": 4.1,
    "hang": 1.7,
    "corrupt": 1.4,
}
PRESETS = {"fleet": FLEET}

_POINT_KEYS = {key.name for key in TRIGGER_KEYS} - {"p", "times"}


@dataclass(frozen=True, order=True)
class Choice:
    kind: str
    """A fault without its place, such as `kill signal=TERM`."""
    point: Point


def specs_of(choices: Sequence[Choice]) -> list[str]:
    """A second fault comes after the first."""
    links = [" id=first", " after=first"] if len(choices) > 1 else [""]
    return [f"{c.kind} {c.point.keys}{link}" for c, link in zip(choices, links, strict=False)]


def usable_kinds(
    given: Iterable[str], preset: str | None, device: str, *, hardware: bool
) -> dict[str, float]:
    """With their weights. Of the kinds that the user has not named, the impossible are left out."""
    named = [kind.strip() for kind in given]
    if named and preset:
        raise UsageError(f"both kinds and the preset {preset} are given; expected one of the two")
    offered = PRESETS[preset] if preset else dict.fromkeys(named or USUAL_KINDS, 1.0)
    kinds = {}
    for kind, weight in offered.items():
        fault = parse_fault(kind, needs_rank=False)
        if extra := sorted(
            (fault.values.keys() & _POINT_KEYS) - ({"host"} if fault.kind.job_wide else set())
        ):
            raise UsageError(
                f"the kind {shown(kind)} has {extra[0]}, which the search chooses; expected a kind "
                "and its own keys, such as 'kill signal=TERM'"
            )
        try:
            fault.require_possible_on(device, hardware=hardware)
            kinds[fault.canonical()] = weight
        except UsageError:
            if named:
                raise
    return kinds


def fits(kind: str, place: str) -> bool:
    fault = parse_fault(kind, needs_rank=False)
    if fault.trigger == "gradient":
        return place == "step"
    if fault.trigger == "comm_init":
        return place == "phase=init"
    if fault.trigger == "collective":
        return place.startswith("op=") and (not fault.kind.changes_data or "reduce" in place)
    if fault.kind.needs_device_in_use:
        return not place.startswith("call=") and place not in ("phase=init", "phase=destroy")
    return True


def single_faults(points: Sequence[Point], kinds: Iterable[str]) -> Iterator[Choice]:
    for kind, (place, at_place) in itertools.product(kinds, _by_place(points).items()):
        if fits(kind, place):
            yield from (Choice(kind, point) for point in at_place)


def covering(points: Sequence[Point], kinds: Iterable[str], seed: int) -> Iterator[Choice]:
    """Every choice once. Kinds, places and their pairs that have been tried least come first."""
    draw = random.Random(seed)
    left: dict[tuple[str, str], list[Point]] = {}
    for choice in single_faults(points, kinds):
        left.setdefault((choice.kind, choice.point.place), []).append(choice.point)
    left = {pair: draw.sample(at_place, len(at_place)) for pair, at_place in left.items()}
    pairs = draw.sample(list(left), len(left))
    tried: Counter[object] = Counter()
    while pairs:
        kind, place = pair = min(pairs, key=lambda p: (tried[p], tried[p[0]] + tried[p[1]]))
        tried.update([pair, kind, place])
        yield Choice(kind, left[pair].pop())
        if not left[pair]:
            pairs.remove(pair)


def weighted(points: Sequence[Point], kinds: Mapping[str, float], seed: int) -> Iterator[Choice]:
    """Every choice once, with the kinds in proportion for as long as they last."""
    draw = random.Random(seed)
    left = {kind: covering(points, [kind], seed) for kind in kinds}
    while left:
        (kind,) = draw.choices(list(left), [kinds[kind] for kind in left])
        if choice := next(left[kind], None):
            yield choice
        else:
            del left[kind]


def _by_place(points: Iterable[Point]) -> dict[str, list[Point]]:
    places: dict[str, list[Point]] = {}
    for point in sorted(points):
        places.setdefault(point.place, []).append(point)
    return places

"""Which faults a search tries, and in what order."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pgsim.base.errors import UsageError
from pgsim.base.values import shown
from pgsim.faults.catalogue import KINDS
from pgsim.faults.keys import TRIGGER_KEYS
from pgsim.faults.kind import Then
from pgsim.faults.spec import Fault, parse_fault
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
CHECKPOINT = "checkpoint"
PRESETS = {"fleet": FLEET, CHECKPOINT: dict.fromkeys(("kill", "power_loss", "io_error"), 1.0)}

# Long enough for the others to go idle, and shorter than any usual timeout.
_HOLD = "stall for=5s"
# A fault before a file exists or while it is written tells the most.
_TELLING_CALLS = ("io=open", "io=write", "io=rename", "io=remove")

_POINT_KEYS = {key.name for key in TRIGGER_KEYS} - {"p", "times"}


@dataclass(frozen=True, order=True)
class Choice:
    kind: str
    """A fault without its place, such as `kill signal=TERM`."""
    point: Point

    @property
    def likeness(self) -> tuple[str, str, bool]:
        """The same for those that differ only in which save, or which of the other ranks."""
        return self.kind, self.point.place, self.point.rank == 0


def specs_of(choices: Sequence[Choice]) -> list[str]:
    """A second fault comes after the first."""
    links = [" id=first", " after=first"] if len(choices) > 1 else [""]
    specs = []
    for choice, link in zip(choices, links, strict=False):
        point, fault = choice.point, _parsed(choice.kind)
        if point.is_held and fault.kind.then in (Then.IS_KILLED, Then.EXITS):
            specs.append(f"{_HOLD} {point.keys}")
        host = f" host={point.host}" if _lacks_a_host(choice.kind) else ""
        specs.append(f"{choice.kind}{host} {point.keys}{link}")
    return specs


def _lacks_a_host(kind: str) -> bool:
    name, _, keys = kind.lower().partition(" ")
    return name in KINDS and KINDS[name].breaks == "host" and "host=" not in keys


def _parsed(kind: str) -> Fault:
    """One that strikes a host, and names none, strikes that of its point."""
    return parse_fault(f"{kind} host=0" if _lacks_a_host(kind) else kind, needs_rank=False)


def usable_kinds(
    given: Iterable[str], preset: str | None, device: str, *, hardware: bool
) -> dict[str, float]:
    """With their weights. Of the kinds that the user has not named, the impossible are left out."""
    named = [kind.strip() for kind in given]
    if named and preset and preset != CHECKPOINT:
        raise UsageError(f"both kinds and the preset {preset} are given; expected one of the two")
    offered = PRESETS[preset] if preset and not named else dict.fromkeys(named or USUAL_KINDS, 1.0)
    kinds = {}
    for kind, weight in offered.items():
        fault = _parsed(kind)
        if fault.trigger == "file" and preset != CHECKPOINT:
            raise UsageError(f"the kind {shown(kind)} acts on files; expected --preset checkpoint")
        if extra := sorted(
            (fault.values.keys() & _POINT_KEYS) - ({"host"} if fault.kind.job_wide else set())
        ):
            raise UsageError(
                f"the kind {shown(kind)} has {extra[0]}, which the search chooses; expected a kind "
                "and its own keys, such as 'kill signal=TERM'"
            )
        try:
            fault.require_possible_on(device, hardware=hardware)
            kinds[fault.canonical().replace(" host=0", "", _lacks_a_host(kind))] = weight
        except UsageError:
            if named:
                raise
    return kinds


def fits(kind: str, place: str) -> bool:
    fault = _parsed(kind)
    if place.startswith("io="):
        try:
            return _parsed(f"{kind} {place.partition(' ')[0]}").trigger == "file"
        except UsageError:
            return False
    if fault.trigger == "file":
        return False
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


def distinct_first(points: Sequence[Point], kinds: Iterable[str], seed: int) -> Iterator[Choice]:
    """Every choice once, and each distinct one before any twice.

    Files and kinds that have been tried least come first.
    """
    draw, kinds = random.Random(seed), list(kinds)
    left: dict[tuple[str, str, bool], list[Choice]] = {}
    for choice in single_faults(points, kinds):
        left.setdefault(choice.likeness, []).append(choice)
    for alike in left.values():
        # A save in the middle of the job has an earlier one to fall back on, and steps to follow.
        middle = alike.pop((len(alike) - 1) // 2)
        draw.shuffle(alike)
        alike.append(middle)
    groups = draw.sample(list(left), len(left))
    tried: Counter[object] = Counter()

    def on_file(group: tuple[str, str, bool]) -> object:
        kind, place, is_first_rank = group
        return kind, place.partition(" ")[2], is_first_rank

    def urgency(group: tuple[str, str, bool]) -> tuple[int, ...]:
        kind, place, is_first_rank = group
        call = place.partition(" ")[0]
        rank_of_call = _TELLING_CALLS.index(call) if call in _TELLING_CALLS else len(_TELLING_CALLS)
        novelty = tried[group], tried[on_file(group)], tried[kind]
        # The first rank usually declares a save complete, whatever the others have left undone.
        return *novelty, rank_of_call, is_first_rank, kinds.index(kind)

    while groups:
        group = min(groups, key=urgency)
        tried.update([group, on_file(group), group[0]])
        yield left[group].pop()
        if not left[group]:
            groups.remove(group)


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

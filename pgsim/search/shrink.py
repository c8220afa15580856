"""Makes a failing plan smaller: fewer faults, earlier ones and lower ranks."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from pgsim.search.choices import Choice
from pgsim.search.points import Point

Choices = tuple[Choice, ...]


def shrink(
    choices: Choices, points: Sequence[Point], fails: Callable[[Choices], bool]
) -> Iterator[Choices]:
    """Yields each smaller plan that still `fails`. `points` are those of the clean run."""
    while smaller := next(filter(fails, _candidates(choices, points)), None):
        yield (choices := smaller)


def _candidates(choices: Choices, points: Sequence[Point]) -> Iterator[Choices]:
    if len(choices) > 1:
        first, second = choices
        yield (first,)
        if (alone := dataclasses.replace(second.point, attempt=1)) in points:
            yield (Choice(second.kind, alone),)
    for index, choice in enumerate(choices):
        for point in _simpler(choice.point, points):
            # The clean run does not show where a second fault can go.
            if index or point in points:
                yield (*choices[:index], Choice(choice.kind, point), *choices[index + 1 :])


def _simpler(point: Point, points: Sequence[Point]) -> Iterator[Point]:
    for nth in dict.fromkeys(n for n in (1, 2, point.nth // 2, point.nth - 1) if 0 < n < point.nth):
        yield dataclasses.replace(point, nth=nth)
    for rank in range(min(point.rank, 2)):
        host = next((other.host for other in points if other.rank == rank), point.host)
        yield dataclasses.replace(point, rank=rank, host=host)

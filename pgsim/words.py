"""Numbers, ranks and users' text, as sentences need them."""

import itertools
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def named(ranks: Iterable[int]) -> str:
    """As in "rank 1" or "ranks 0-2, 5"."""
    numbers = sorted(ranks)
    groups = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    listed = ", ".join(f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs)
    return f"rank{'s' * (len(numbers) > 1)} {listed}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def first_line(text: str, most: int = 200) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= most else line[: most - 3] + "..."


def printable(line: str) -> str:
    """Group names, specs and messages are the user's text, and must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)

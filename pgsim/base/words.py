"""Numbers, ranks and users' text, as sentences need them."""

import itertools
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def named(ranks: Iterable[int], noun: str = "rank") -> str:
    """As in "rank 1" or "ranks 0-2, 5"."""
    numbers = sorted(ranks)
    groups = itertools.groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun}s {listed}" if len(numbers) > 1 else f"{noun} {listed}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def byte_size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def first_line(text: str, most: int = 200) -> str:
    line = text.strip().partition("\n")[0]
    return line if len(line) <= most else line[: most - 3] + "..."


def abridged(lines: list[str], most: int, note: str) -> list[str]:
    """The first and the last. The `note` between them has {} for the number that is left out."""
    if len(lines) <= most + 1:
        return lines
    return [*lines[: most // 2], note.format(len(lines) - most), *lines[most // 2 - most :]]


def printable(line: str) -> str:
    """Group names, specs and messages are the user's text, and must not drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)

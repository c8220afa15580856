"""Takes apart the lines that several ranks printed at the same moment.

Unbuffered, `print("loss", 1)` is four writes, so two ranks can give "lossloss  11". Each rank's own
copy of its output shows which writes belong together.
"""

import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator

from pgsim.record.output import Piece

Fragments = list[bytes]
"""One line of one rank, as it was written, without its end."""


class _BrokenLines:
    """The ranks' lines that the shared output lacks."""

    def __init__(self, lines: list[Fragments]) -> None:
        self._fragments = {fragment for line in lines for fragment in line}
        self._lengths = sorted(set(map(len, self._fragments)))
        self._by_beginning = defaultdict[bytes, deque[bytes]](deque)
        for line in lines:
            self._by_beginning[line[0]].append(b"".join(line))

    def take_those_begun_in(self, line: bytes) -> list[bytes] | None:
        """None unless `line` is made of their fragments alone."""
        found, ends = [], {0}
        for start in filter(ends.__contains__, range(len(line))):
            for length in self._lengths[: bisect.bisect(self._lengths, len(line) - start)]:
                if (fragment := line[start : start + length]) in self._fragments:
                    found.append(fragment)
                    ends.add(start + length)
        if len(line) not in ends:
            return None
        return [waiting.popleft() for first in found if (waiting := self._by_beginning.get(first))]


def untangled(shared: bytes, ranks: Iterable[Iterable[Piece]]) -> bytes:
    """It only moves bytes. If it cannot account for each that it would move, it moves none."""
    lines = shared.split(b"\n")
    unclaimed, missing = Counter(lines), list[Fragments]()
    for _, fragments in sorted(line for pieces in ranks for line in _lines_of(pieces)):
        if unclaimed[text := b"".join(fragments)]:
            unclaimed[text] -= 1
        elif fragments:
            missing.append(fragments)
    if not missing:
        return shared
    broken = _BrokenLines(missing)
    # Each line that is taken out of another has left its own end further on.
    spare_ends = 0
    result, removed, restored = list[bytes](), Counter[int](), Counter[int]()
    for line in lines:
        if not line and spare_ends:
            spare_ends -= 1
        elif line and unclaimed[line] and (whole := broken.take_those_begun_in(line)) is not None:
            unclaimed[line] -= 1
            removed.update(line)
            restored.update(b"".join(whole))
            result += whole or ([] if spare_ends else [b""])
            spare_ends = max(spare_ends + len(whole) - 1, 0)
        else:
            result.append(line)
    return b"\n".join(result) if removed == restored else shared


def _lines_of(pieces: Iterable[Piece]) -> Iterator[tuple[int, Fragments]]:
    """Each with the time at which it began."""
    began, fragments = 0, Fragments()
    for piece in pieces:
        for index, part in enumerate(piece.data.split(b"\n")):
            if index:
                yield began, fragments
                fragments = []
            if part:
                began = began if fragments else piece.time_ns
                fragments.append(part)
    if fragments:
        yield began, fragments

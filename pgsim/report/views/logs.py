"""The job's output and each rank's, rendered and cut to a size that a page can hold."""

import io
import re
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

from pgsim.base.secrets import Secrets
from pgsim.record.folder import RunFolder
from pgsim.report.run import Run
from pgsim.report.views.terminal import Line, Piece, render, text_of

_MAX_CHARACTERS = 400_000
_MAX_CHARACTERS_OF_ALL_RANKS = 2_000_000
# More is read than can be shown, since all the frames of a progress bar come to one line.
_BYTES_READ_FOR_A_CHARACTER = 4
# The rest of the room goes to the end of the log, where the failure is.
_SHARE_OF_THE_START = 0.25
# The supervisor leaves such a line where it has dropped output.
_DROPPED = re.compile(r"\[pgsim: .* left out.*\]")


class Log(NamedTuple):
    name: str
    lines: list[Line]


def logs_of(run: Run, secrets: Secrets) -> list[Log]:
    """The whole job's comes first."""
    try:
        with RunFolder(run.folder).output.open("rb") as file:
            whole = shortened(file, _MAX_CHARACTERS, secrets)
    except OSError as error:
        whole = [_note(f"output.log cannot be read: {error.strerror}")]
    logs = [Log("the whole job", whole)]
    most = min(_MAX_CHARACTERS_OF_ALL_RANKS // max(len(run.ranks), 1), _MAX_CHARACTERS)
    for rank in [] if run.dumps else run.ranks:
        name = f"rank {rank.rank}" + (f", attempt {rank.attempt}" if run.attempts > 1 else "")
        output = io.BytesIO(rank.output.encode(errors="replace"))
        logs.append(Log(name, shortened(output, most, secrets)))
    return logs


def shortened(file: BinaryIO, most: int, secrets: Secrets) -> list[Line]:
    """At most `most` characters of the start and the end, with a note of any cut between them."""
    size, first = file.seek(0, io.SEEK_END), int(most * _SHARE_OF_THE_START)
    file.seek(0)
    if size <= most * _BYTES_READ_FOR_A_CHARACTER:
        start = end = render(file.read().decode(errors="replace"), secrets)
        if sum(len(text_of(line)) + 1 for line in start) <= most:
            return _with_notes_marked(start)
    else:
        head = file.read(first * _BYTES_READ_FOR_A_CHARACTER)
        file.seek((first - most) * _BYTES_READ_FOR_A_CHARACTER, io.SEEK_END)
        start = render(_before_the_cut(head, secrets), secrets)
        end = render(_after_the_cut(file.read(), secrets), secrets)
    return [
        *_with_notes_marked(_fitting(start, first, from_end=False)),
        _note(f"the middle of these {size:,} bytes is left out here; see output.log"),
        *_with_notes_marked(_fitting(end[::-1], most - first, from_end=True)[::-1]),
    ]


def _before_the_cut(data: bytes, secrets: Secrets) -> str:
    """Without the part of a character, a code, a secret or a line that the cut has left."""
    text = secrets.hide(data.decode(errors="replace"))[: -_margin(secrets)]
    return text[: max(text.rfind("\n"), text.rfind("\r"))] if re.search("[\r\n]", text) else text


def _after_the_cut(data: bytes, secrets: Secrets) -> str:
    text = secrets.hide(data.decode(errors="replace"))[_margin(secrets) :]
    boundary = re.search(r"[\r\n](?=.)", text, re.DOTALL) or re.search(r"(?=\x1b)", text)
    return text[boundary.end() :] if boundary else text


def _margin(secrets: Secrets) -> int:
    return max(map(len, secrets.values), default=0) + 3


def _fitting(lines: Iterable[Line], room: int, *, from_end: bool) -> list[Line]:
    """Whole lines, unless one would take most of the room by itself."""
    kept: list[Line] = []
    left = room
    for line in lines:
        if len(text := text_of(line)) >= left:
            if left > room / 2:
                kept.append(text[-left:] if from_end else text[:left])
            break
        kept.append(line)
        left -= len(text) + 1
    return kept


def _note(text: str) -> Line:
    return [Piece(f"[... {text} ...]", "note")]


def _with_notes_marked(lines: list[Line]) -> list[Line]:
    return [
        [Piece(text, "note")] if len(text := text_of(line)) < 200 and _DROPPED.match(text) else line
        for line in lines
    ]

"""What a terminal would leave on its screen of a job's text. pyte parses the control codes."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from pgsim.base.secrets import Secrets

_HAS_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NOT_UNICODE = re.compile(r"[\ud800-\udfff]")
# pyte would print parts of these, or wait for ever for the end of one that was cut short.
_BEYOND_PYTE = re.compile(
    r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|\x1b(?!\[\??[0-9;]{0,80}[@-~]|[()][0-~]|[78M])"
    r"(?:\[[0-?]*(?:[ !\"$]?[@-~])?|\][0-9]*;?|[0-~])?"
    r"|[\x00-\x07\x0e-\x1a\x1c-\x1f\x7f-\x9f]"
)
# A live display redraws its lines, and knows nothing of what torch has printed among them.
_TORCH_MESSAGE = re.compile(r"\[rank\d+\]:|\[[EWF]\d{4} |\bEI\d{4}\b")
_MAX_COLUMN = 200
_COLOURS = ("", "red", "green", "yellow", "blue", "magenta", "cyan", "")
_BOLD = len(_COLOURS)


class Piece(NamedTuple):
    text: str
    style: str
    """The page's classes, such as "red bold"."""


Line = str | list[Piece]


def text_of(line: Line) -> str:
    return line if isinstance(line, str) else "".join(piece.text for piece in line)


def render(text: str, secrets: Secrets) -> list[Line]:
    """Secrets are hidden twice, as codes may overwrite a part of one, or stand within one."""
    text = _NOT_UNICODE.sub("\ufffd", secrets.hide(text))
    if not _HAS_CODES.search(text):
        return list(text.split("\n"))
    import pyte

    screen: Any = _Screen()
    pyte.Stream(screen).feed(_BEYOND_PYTE.sub("", text))
    lines = []
    for line in screen.lines():
        hidden = secrets.hide(shown := text_of(line))
        lines.append(line if hidden == shown else hidden)
    return lines


def plain(text: str, secrets: Secrets) -> str:
    return "\n".join(map(text_of, render(text, secrets)))


@dataclass(slots=True)
class _Row:
    characters: list[str] = field(default_factory=list)
    styles: bytearray = field(default_factory=bytearray)
    has_ended: bool = False
    rescued: tuple[str, ...] = ()

    def write(self, column: int, text: str, style: int) -> None:
        if column < len(self.characters):
            self._rescue()
        elif gap := column - len(self.characters):
            self.characters += " " * gap
            self.styles += bytes(gap)
        self.characters[column : column + len(text)] = text
        self.styles[column : column + len(text)] = bytes([style]) * len(text)

    def erase_from(self, column: int) -> None:
        self._rescue()
        del self.characters[column:], self.styles[column:]

    def _rescue(self) -> None:
        if self.has_ended and _TORCH_MESSAGE.search(text := "".join(self.characters)):
            self.rescued += (text,)
            del self.characters[:], self.styles[:]
        self.has_ended = False

    def line(self) -> Line:
        text = "".join(self.characters)
        if not any(self.styles):
            return text
        pieces, start = [], 0
        for style, run in groupby(self.styles):
            end = start + len(list(run))
            names = f"{_COLOURS[style % _BOLD]} {'bold' if style >= _BOLD else ''}"
            pieces.append(Piece(text[start:end], names.strip()))
            start = end
        return pieces


class _Screen:
    """It has no edges. pyte's own wraps lines, forgets old ones, and is too slow for a log."""

    def __init__(self) -> None:
        self._rows = [_Row()]
        self._top = self._row = self._column = self._style = 0
        self._saved = 0, 0

    def __getattr__(self, _: str) -> Callable[..., None]:
        """pyte's other events change no text."""
        return lambda *_, **__: None

    def lines(self) -> list[Line]:
        lines: list[Line] = []
        for row in self._rows:
            lines += [*row.rescued, row.line()]
        return lines

    def draw(self, text: str) -> None:
        self._rows[self._row].write(self._column, text, self._style)
        self._column += len(text)

    def tab(self) -> None:
        self.draw("\t")

    def carriage_return(self) -> None:
        self._column = 0

    def linefeed(self) -> None:
        self._rows[self._row].has_ended = True
        if self._row == len(self._rows) - 1:
            self._rows.append(_Row())
        self._row, self._column = self._row + 1, 0

    def backspace(self) -> None:
        self.cursor_back()

    def cursor_back(self, count: int = 1, *_: int, private: bool = False) -> None:
        self._column = max(self._column - (count or 1), 0)

    def cursor_forward(self, count: int = 1, *_: int, private: bool = False) -> None:
        self._move(self._row, self._column + (count or 1))

    def cursor_up(self, count: int = 1, *_: int, private: bool = False) -> None:
        self._move(self._row - (count or 1), self._column)

    reverse_index = cursor_up

    def cursor_down(self, count: int = 1, *_: int, private: bool = False) -> None:
        self._move(self._row + (count or 1), self._column)

    def cursor_up1(self, count: int = 1, *_: int, private: bool = False) -> None:
        self._move(self._row - (count or 1), 0)

    def cursor_down1(self, count: int = 1, *_: int, private: bool = False) -> None:
        self._move(self._row + (count or 1), 0)

    def cursor_to_column(self, column: int = 1, *_: int, private: bool = False) -> None:
        self._move(self._row, max(column - 1, 0))

    def cursor_position(
        self, row: int = 1, column: int = 1, *_: int, private: bool = False
    ) -> None:
        """How tall the screen was is not known, so this starts a new one below the last."""
        if self._rows[-1].characters:
            self._rows.append(_Row())
        self._top = len(self._rows) - 1
        self._move(self._top, max(column - 1, 0))

    def save_cursor(self) -> None:
        self._saved = self._row, self._column

    def restore_cursor(self) -> None:
        self._move(*self._saved)

    def erase_in_line(self, how: int = 0, *_: int, private: bool = False) -> None:
        row = self._rows[self._row]
        if how == 1:
            row.write(0, " " * min(self._column + 1, len(row.characters), _MAX_COLUMN), 0)
        else:
            row.erase_from(0 if how else self._column)
            self._move(self._row, self._column)

    def erase_in_display(self, how: int = 0, *_: int, private: bool = False) -> None:
        """What a clearing of the whole screen removes stays in a terminal's history."""
        if how == 0:
            self.erase_in_line()
            below = self._rows[self._row + 1 :]
            del self._rows[self._row + 1 :]
            for row in below:
                row.erase_from(0)
                self._rows[self._row].rescued += row.rescued

    def select_graphic_rendition(self, *codes: int, private: bool = False) -> None:
        colour, is_bold = self._style % _BOLD, self._style >= _BOLD
        rest = list(codes or [0])
        while rest:
            code = rest.pop(0)
            if code in (38, 48, 58):  # The page has only the basic colours, for the text itself.
                del rest[: 2 if rest[:1] == [5] else 4]
            if code in (0, 38, 39):
                colour = 0
            elif 30 <= code <= 37 or 90 <= code <= 97:
                colour = code % 10
            if code in (0, 1, 22):
                is_bold = code == 1
        self._style = colour + (_BOLD if is_bold else 0)

    def _move(self, row: int, column: int) -> None:
        """The limit keeps a few bytes of codes from making a huge line of spaces."""
        self._row = min(max(row, self._top), len(self._rows) - 1)
        self._column = min(column, max(len(self._rows[self._row].characters), _MAX_COLUMN))

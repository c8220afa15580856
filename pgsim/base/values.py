"""Parsers for what users type.

Each takes text and raises ValueError with the valid choices, to follow the words "expected".
"""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TypeVar

from pgsim.base.errors import UsageError

T = TypeVar("T")

MAX_RANKS = 1024
MAX_HOSTS = 64
MAX_COUNT = 10**18
MAX_SECONDS = 365 * 86400
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"({NUMBER}) *(ms|sec|s|min|m|h|d) *")


def parse_option(name: str, value: object, parse: Callable[[str], T]) -> T:
    given = value.total_seconds() if isinstance(value, timedelta) else value
    try:
        return parse(str(given).strip())
    except ValueError as choices:
        raise UsageError(f"{name} is {shown(value)}; expected {choices}") from None


def shown(value: object) -> str:
    """A user's value, quoted and short enough for one line."""
    text = repr(value)
    return text if len(text) <= 120 else text[:117] + "..."


def choices_for(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    guess = difflib.get_close_matches(word[:100], choices, n=1)
    return f"one of {', '.join(choices)}" + (f". Did you mean {guess[0]}?" if guess else "")


def whole_number(least: int, most: int = MAX_COUNT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if re.fullmatch(r"[0-9]{1,20}", text) and least <= int(text) <= most:
            return int(text)
        limit = "" if most == MAX_COUNT else f" to {most}"
        raise ValueError(f"a whole number from {least}{limit}")

    return parse


def one_of(choices: Iterable[str], aliases: Mapping[str, str] = {}) -> Callable[[str], str]:
    known = {name.lower(): name for name in choices}

    def parse(text: str) -> str:
        word = aliases.get(text.lower(), text).lower()
        if word not in known:
            raise ValueError(choices_for(text, known.values()))
        return known[word]

    return parse


def duration(text: str) -> float:
    """Seconds, from `600`, `600s`, `10m` or `1h30m`."""
    text = text.lower()[:100]
    if re.fullmatch(NUMBER, text):
        text += "s"
    seconds = sum(float(n) * _SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
    if _DURATION_PART.sub("", text) or not 1e-6 <= seconds <= MAX_SECONDS:
        raise ValueError("a duration above zero and up to 365d, such as 200ms, 30s, 10m or 1h30m")
    return round(seconds, 6)


def _bytes_in(text: str) -> int:
    match = re.fullmatch(rf"({NUMBER}) *(?:([kmgt])(i?)b?|b)?", text.lower()[:100])
    if match:
        number, prefix, binary = match.groups()
        power = " kmgt".index(prefix or " ")
        return int(float(number) * (1024 if binary else 1000) ** power)
    return -1


def byte_size(text: str) -> int:
    if 32 << 20 <= (size := _bytes_in(text)) <= 1 << 40:
        return size
    raise ValueError("a size from 32MiB to 1TiB, such as 8GiB")


def buffer_size(text: str) -> int:
    if 0 <= (size := _bytes_in(text)) <= 64 << 20:
        return size
    raise ValueError("a size from 0 to 64MiB, such as 1MiB")


def pattern(text: str) -> str:
    """An empty one, as from an unset variable, would match everything."""
    example = r"a regular expression, such as 'offload\.py'"
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{example} ({error})") from None
    if not text:
        raise ValueError(example)
    return text


def flag(text: str) -> bool:
    words = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}
    return one_of(("true", "false"), words)(text) == "true"

"""Parsers for the values in faults, plans and options.

Each takes text and raises ValueError with the valid choices, to follow the words "expected".
"""

import contextlib
import difflib
import re
import signal
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Literal

MAX_RANKS = 1024
MAX_HOSTS = 64
MAX_COUNT = 10**18
MAX_SECONDS = 365 * 86400

Ranks = tuple[int, ...] | Literal["all", "random"]

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)"
_SECONDS_IN = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"({_NUMBER}) *(ms|sec|s|min|m|h|d) *")
_OP_PREFIX = re.compile(r"^((nccl|hccl|gloo):|c10d::|optype(=|::)|(torch\.distributed|dist)\.)")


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


def operation(choices: Iterable[str], aliases: Mapping[str, str]) -> Callable[[str], str]:
    """Logs spell one collective as all_reduce, ALLREDUCE, nccl:all_reduce or c10d::allreduce_."""
    choices = list(choices)

    def bare(text: str) -> str:
        return _OP_PREFIX.sub("", text.lower()).replace("_", "").replace("-", "")

    known = {bare(word): op for word, op in [*zip(choices, choices, strict=True), *aliases.items()]}

    def parse(text: str) -> str:
        if bare(text) not in known:
            raise ValueError(choices_for(text.lower(), choices))
        return known[bare(text)]

    return parse


def signal_name(choices: Iterable[str]) -> Callable[[str], str]:
    """As in KILL, SIGKILL or 9. Launchers print the exit code of such a process as -9."""
    choices = list(choices)
    aliases = {}
    for choice in choices:
        number = signal.Signals[f"SIG{choice}"].value
        aliases.update(dict.fromkeys((f"sig{choice.lower()}", f"{number}", f"-{number}"), choice))
    return one_of(choices, aliases)


def name(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("a name, such as default_pg")
    return text


def _numbers_below(limit: int, text: str) -> tuple[int, ...]:
    """From a list of numbers and ranges, as pgsim prints `0-2, 5` and torch `[0, 1]`."""
    number, found = whole_number(0, limit - 1), set[int]()
    for part in (text[1:-1] if text[:1] + text[-1:] == "[]" else text).split(","):
        first, dash, last = (word.strip() for word in part.partition("-"))
        span = range(number(first), number(last if dash else first) + 1)
        if not span:
            raise ValueError("a range that runs upwards")
        found.update(span)
    return tuple(sorted(found))


def ranks(text: str) -> Ranks:
    if text.lower() == "all":
        return "all"
    if text.lower() == "random":
        return "random"
    try:
        return _numbers_below(MAX_RANKS, text)
    except ValueError:
        raise ValueError(
            f"a rank from 0 to {MAX_RANKS - 1}, a list such as 1,3 or 0-2,5, random or all"
        ) from None


def duration(text: str) -> float:
    """Seconds, from `600`, `600s`, `10m` or `1h30m`."""
    text = text.lower()[:100]
    if re.fullmatch(_NUMBER, text):
        text += "s"
    seconds = sum(float(n) * _SECONDS_IN[unit] for n, unit in _DURATION_PART.findall(text))
    if _DURATION_PART.sub("", text) or not 1e-6 <= seconds <= MAX_SECONDS:
        raise ValueError("a duration above zero and up to 365d, such as 200ms, 30s, 10m or 1h30m")
    return round(seconds, 6)


def _bytes_in(text: str) -> int:
    match = re.fullmatch(rf"({_NUMBER}) *(?:([kmgt])(i?)b?|b)?", text.lower()[:100])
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


def hosts(text: str) -> tuple[int, ...]:
    try:
        return _numbers_below(MAX_HOSTS, text)
    except ValueError:
        raise ValueError(
            f"a host from 0 to {MAX_HOSTS - 1}, or a list such as 0,2 or 0-3"
        ) from None


def host_pair(text: str) -> tuple[int, ...]:
    with contextlib.suppress(ValueError):
        if len(pair := hosts(text)) == 2:
            return pair
    raise ValueError("two different hosts, such as 0,1")


def function(text: str) -> str:
    parts = text.split(":")
    if len(parts) > 2 or not all(
        word.isidentifier() or word == "<locals>" for part in parts for word in part.split(".")
    ):
        raise ValueError("a function, such as save_checkpoint or my.module:Trainer.save")
    return text


def fault_id(text: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_-]{0,63}", text.lower()):
        raise ValueError("a word that starts with a letter, such as first")
    return text.lower()


def delay(text: str) -> float | str:
    for parse in (duration, fault_id):
        with contextlib.suppress(ValueError):
            return parse(text)
    raise ValueError("a duration above zero, such as 30s, or the id of another fault")


def chance(text: str) -> Decimal:
    if re.fullmatch(rf"{_NUMBER}(e-?[0-9]{{1,2}})?", text.lower()) and 0 < Decimal(text) <= 1:
        return Decimal(text).normalize()
    raise ValueError("a chance above 0 and up to 1, such as 0.01")


def times(text: str) -> int | str:
    try:
        return "always" if text.lower() == "always" else whole_number(1)(text)
    except ValueError as choices:
        raise ValueError(f"{choices}, or always") from None


def flag(text: str) -> bool:
    words = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}
    return one_of(("true", "false"), words)(text) == "true"


def message(text: str) -> str:
    if not 0 < len(text) <= 400 or not text.replace("\n", "").isprintable():
        raise ValueError("up to 400 printable characters, in quotes if they hold a space")
    return text

"""Parsers for the values of faults' keys, in the manner of those in pgsim.base.values."""

import contextlib
import re
import signal
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from pgsim.base.values import (
    MAX_HOSTS,
    MAX_RANKS,
    NUMBER,
    choices_for,
    duration,
    one_of,
    whole_number,
)

Ranks = tuple[int, ...] | Literal["all", "random"]

_OP_PREFIX = re.compile(r"^((nccl|hccl|gloo):|c10d::|optype(=|::)|(torch\.distributed|dist)\.)")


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


def seconds_as_text(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"


@dataclass(frozen=True)
class After:
    """A time that counts from another fault."""

    fault_id: str
    seconds: float = 0

    def __str__(self) -> str:
        return self.fault_id + (f"+{seconds_as_text(self.seconds)}" if self.seconds else "")


def delay(text: str) -> float | After:
    with contextlib.suppress(ValueError):
        return duration(text)
    with contextlib.suppress(ValueError):
        first, plus, wait = (part.strip() for part in text.partition("+"))
        return After(fault_id(first), duration(wait) if plus else 0)
    raise ValueError(
        "a duration above zero, such as 30s, the id of another fault, or both, as in first+30s"
    )


@dataclass(frozen=True)
class Share:
    percent: Decimal

    def __str__(self) -> str:
        return f"{self.percent:f}%"


def duration_or_share(text: str) -> float | Share:
    number = text.removesuffix("%").strip()
    if text.endswith("%") and re.fullmatch(NUMBER, number) and 0 < Decimal(number) <= 10**6:
        return Share(Decimal(number).normalize())
    try:
        return duration(text)
    except ValueError as choices:
        raise ValueError(f"{choices}, or a share above zero, such as 30%") from None


def path_glob(text: str) -> str:
    if not text.startswith(("/", "*")) or not text.isprintable() or len(text) > 4096:
        raise ValueError("a pattern for a whole path, such as '*/latest.pt' or '/data/run/*'")
    return text


def chance(text: str) -> Decimal:
    if re.fullmatch(rf"{NUMBER}(e-?[0-9]{{1,2}})?", text.lower()) and 0 < Decimal(text) <= 1:
        return Decimal(text).normalize()
    raise ValueError("a chance above 0 and up to 1, such as 0.01")


def times(text: str) -> int | str:
    try:
        return "always" if text.lower() == "always" else whole_number(1)(text)
    except ValueError as choices:
        raise ValueError(f"{choices}, or always") from None


def message(text: str) -> str:
    if not 0 < len(text) <= 400 or not text.replace("\n", "").isprintable():
        raise ValueError("up to 400 printable characters, in quotes if they hold a space")
    return text

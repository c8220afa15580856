"""One fault, parsed from `KIND key=value ...` or from a mapping."""

import itertools
import re
import shlex
import signal
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, cast

from pgsim.base.errors import UsageError
from pgsim.base.values import MAX_COUNT, choices_for, shown
from pgsim.faults.catalogue import FIRING_ORDER, KINDS
from pgsim.faults.conflicts import cannot_act_there
from pgsim.faults.keys import COLLECTIVE_KEYS, FILE_KEYS
from pgsim.faults.kind import Kind
from pgsim.faults.values import After, Ranks, seconds_as_text

FaultInput = str | Mapping[str, object]

# Web pages and Chinese or Japanese keyboards give these in place of a plain space.
_PASTED_SPACE = re.compile("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}]")
_OPEN_LIST = re.compile(r"(rank|host|between)=.*,", re.IGNORECASE)


@dataclass(frozen=True)
class Fault:
    kind: Kind
    values: Mapping[str, Any]
    spec: str = field(compare=False)
    """As the user wrote it."""

    @property
    def ranks(self) -> Ranks:
        return cast(Ranks, self.values.get("rank", "all"))

    @property
    def trigger(self) -> str:
        """The kind of moment at which it fires. csrc/core/faults/fault.h lists them."""
        keys = self.values.keys()
        if self.values.get("in") == "gradient":
            return "gradient"
        if self.kind.trigger or keys & COLLECTIVE_KEYS:
            return self.kind.trigger or "collective"
        if keys & FILE_KEYS:
            return "file"
        if keys & {"call", "phase"}:
            return "call" if "call" in keys else "phase"
        timed = "after" in keys and self.kind.interrupts and not keys & {"step", "nth"}
        return "timer" if timed else "boundary"

    @property
    def predecessor(self) -> str | None:
        """The id of the fault that it comes after."""
        after = self.values.get("after")
        return after.fault_id if isinstance(after, After) else None

    @property
    def hosts(self) -> tuple[int, ...]:
        """All that it names."""
        return (*self.values.get("host", ()), *(self.value("between") or ()))

    def value(self, name: str) -> Any:
        """As given, or else the default, or else None."""
        key = self.kind.keys.get(name)
        default = key.parse(key.default) if key and key.default else None
        return self.values.get(name, default)

    def on_rank(self, rank: int) -> "Fault":
        return Fault(self.kind, {**self.values, "rank": (rank,)}, self.spec)

    def refuse(self, reason: str) -> NoReturn:
        raise UsageError(f"in the fault {shown(self.spec)}: {reason}")

    def require_possible_on(self, device: str, *, hardware: bool = False) -> None:
        parts = [(self.kind.name, self.kind.lacking)]
        for name, key in self.kind.keys.items():
            if (value := self.value(name)) is not None:
                reasons = key.lacking.get(str(value)) or key.lacking.get("*", {})
                parts.append((f"{self.kind.name} with {name}={_format(value)}", reasons))
        targets = [device, "hardware", f"{device} hardware"] if hardware else [device]
        for (what, reasons), target in itertools.product(parts, targets):
            if target in reasons:
                self.refuse(f"{what} cannot be given on {target}: {reasons[target]}")

    def canonical(self) -> str:
        """A spec that parses to the same fault, and is the same for all ways to write it."""
        words = [
            f"{key}={shlex.quote(_format(self.values[key]))}"
            for key in self.kind.keys
            if key in self.values
        ]
        return " ".join([self.kind.name, *words])

    def native_fields(self, salt: int, start_ns: int) -> dict[str, Any]:
        """What csrc/torch/python/fault_fields.h reads. `after` counts from `start_ns`."""
        kind = self.kind
        fields = {key.sent_as or name: self.value(name) for name, key in kind.keys.items()}
        after, is_at_a_file = fields["after"], self.trigger == "file"
        # Any rank can be the one that strikes another host, but not with a call on a file.
        is_set_off_anywhere = kind.breaks in ("host", "job") and not is_at_a_file
        return {
            **fields,
            "kind": kind.name,
            "acts": kind.acts.value,
            "order": FIRING_ORDER.index(kind.name),
            "breaks": kind.breaks,
            "then": kind.then.name.lower(),
            "needs_torch": kind.needs_torch,
            "confirms_itself": kind.awaits is not None,
            "trigger": self.trigger,
            "salt": salt,
            "ranks": [] if isinstance(self.ranks, str) else self.ranks,
            "random_rank": self.ranks == "random",
            "hosts": None if is_set_off_anywhere else fields["host"],
            "in_rank": fields["process"] != "worker",
            "in_worker": fields["process"] == "worker" or (is_at_a_file and not fields["process"]),
            "after": after and str(after),
            "after_delay": float(after.seconds) if isinstance(after, After) else None,
            "helper": kind.helper and [sys.executable, str(kind.helper)],
            "not_before_ns": start_ns + int(after * 1e9) if isinstance(after, float) else None,
            "p": float(fields["p"] or 1),
            "times": MAX_COUNT if fields["times"] == "always" else fields["times"],
            "signal": int(signal.Signals["SIG" + fields.get("signal", "KILL")]),
            **kind.derive(self.values),
        }


def parse_fault(fault: FaultInput, *, needs_rank: bool = True) -> Fault:
    try:
        kind_name, pairs = _split_mapping(fault) if isinstance(fault, Mapping) else _split(fault)
        kind = _find_kind(kind_name)
        values = _parse_values(kind, pairs)
        kind = kind.variant(values) or kind
        if needs_rank and not kind.job_wide and not values.keys() & {"rank", "host"}:
            raise UsageError(
                "rank is missing; add rank=1, rank=1,3, rank=random, rank=all or host=1"
            )
        if conflict := kind.conflict(values) or cannot_act_there(kind, values):
            raise UsageError(conflict)
    except UsageError as error:
        raise UsageError(f"in the fault {shown(fault)}: {error}") from None
    spec = fault.strip() if isinstance(fault, str) else Fault(kind, values, "").canonical()
    return Fault(kind, values, spec)


def _split(spec: object) -> tuple[str, list[tuple[str, str]]]:
    if not isinstance(spec, str):
        raise UsageError("expected text such as 'hang rank=1 step=3', or a mapping with a kind")
    try:
        kind, *pieces = shlex.split(_PASTED_SPACE.sub(" ", spec)) or [""]
    except ValueError as error:
        raise UsageError(str(error).lower()) from None
    words: list[str] = []
    for piece in pieces:
        # A list may be pasted with its spaces, as in rank=0-2, 5.
        if words and _OPEN_LIST.fullmatch(words[-1]) and "=" not in piece:
            words[-1] += piece
        else:
            words.append(piece)
    for word in words:
        if "=" not in word.strip("=") and not (word.endswith("=") and len(word) > 1):
            raise UsageError(
                f"{shown(word)} is not key=value; write it as step=3, or as message='two words'"
            )
    return kind, [word.partition("=")[::2] for word in words]


def _split_mapping(fault: Mapping[str, object]) -> tuple[str, list[tuple[str, str]]]:
    pairs = [(str(key), _as_text(value)) for key, value in fault.items()]
    kinds = [value for key, value in pairs if key.strip().lower() == "kind"]
    if len(kinds) != 1:
        raise UsageError(f"it needs the key kind once, with {choices_for('', KINDS)}")
    return kinds[0], [(key, value) for key, value in pairs if key.strip().lower() != "kind"]


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "" if value is None else str(value)


def _find_kind(text: str) -> Kind:
    name = text.strip().lower()
    if name not in KINDS:
        raise UsageError(f"unknown kind {shown(text)}; expected {choices_for(name, KINDS)}")
    return KINDS[name]


def _parse_values(kind: Kind, pairs: Iterable[tuple[str, str]]) -> dict[str, object]:
    values: dict[str, object] = {}
    for written, text in pairs:
        name = written.strip().lower()
        if name not in kind.keys:
            raise UsageError(
                f"{kind.name} has no key {shown(written)} (given {shown(text)}); "
                f"expected {choices_for(name, kind.keys)}"
            )
        if name in values:
            raise UsageError(f"{name} is given twice, the second time as {shown(text)}")
        try:
            values[name] = kind.keys[name].parse(text.strip())
        except ValueError as choices:
            raise UsageError(f"{name} is {shown(text)}; expected {choices}") from None
    return values


def _format(value: object) -> str:
    if isinstance(value, float):
        return seconds_as_text(value)
    return str(value).lower() if isinstance(value, bool) else _as_text(value)

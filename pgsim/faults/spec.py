"""One fault, parsed from `KIND key=value ...` or from a mapping."""

import shlex
import signal
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from pgsim.errors import UsageError
from pgsim.faults.catalogue import KINDS, Kind
from pgsim.faults.values import Ranks, choices_for, shown

FaultInput = str | Mapping[str, object]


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
    def at_collective(self) -> bool:
        return self.kind.needs_collective or bool(self.values.keys() & {"op", "group", "seq"})

    def on_rank(self, rank: int) -> "Fault":
        return Fault(self.kind, {**self.values, "rank": (rank,)}, self.spec)

    def require_possible_on(self, device: str) -> None:
        keys = [
            f"{self.kind.name} with {key}" for key in self.values if self.kind.keys[key].npu_only
        ]
        if device != "npu" and (self.kind.npu_only or keys):
            raise UsageError(
                f"in the fault {shown(self.spec)}: only an npu can give "
                f"{keys[0] if keys else self.kind.name}, but the device is {device}; "
                "use --device npu"
            )

    def canonical(self) -> str:
        """A spec that parses to the same fault, and is the same for all ways to write it."""
        words = [
            f"{key}={shlex.quote(_format(self.values[key]))}"
            for key in self.kind.keys
            if key in self.values
        ]
        return " ".join([self.kind.name, *words])

    def native_fields(
        self, plan_index: int | None = None, random_pick: int | None = None
    ) -> dict[str, object]:
        """What `faultFrom` in csrc/torch/bindings.h reads."""
        code = self.kind.keys.get("code")
        return {
            "kind": self.kind.name,
            "plan_index": plan_index,
            "ranks": [] if isinstance(self.ranks, str) else list(self.ranks),
            "random_pick": random_pick if self.ranks == "random" else None,
            "at_collective": self.at_collective,
            **{key: self.values.get(key) for key in ("op", "group", "seq", "step", "nth")},
            "seconds": self.values.get("for"),
            "code": self.values.get("code", code and code.default),
            "signal": int(signal.Signals["SIG" + self.values.get("signal", "KILL")]),
        }


def parse_fault(fault: FaultInput, *, needs_rank: bool = True) -> Fault:
    try:
        kind_name, pairs = _split_mapping(fault) if isinstance(fault, Mapping) else _split(fault)
        kind = _find_kind(kind_name)
        values = _parse_values(kind, pairs)
        if needs_rank and "rank" not in values:
            raise UsageError("rank is missing; add rank=1, rank=1,3, rank=random or rank=all")
    except UsageError as error:
        raise UsageError(f"in the fault {shown(fault)}: {error}") from None
    spec = fault.strip() if isinstance(fault, str) else Fault(kind, values, "").canonical()
    return Fault(kind, values, spec)


def _split(spec: object) -> tuple[str, list[tuple[str, str]]]:
    if not isinstance(spec, str):
        raise UsageError("expected text such as 'hang rank=1 step=3', or a mapping with a kind")
    try:
        kind, *words = shlex.split(spec) or [""]
    except ValueError as error:
        raise UsageError(str(error).lower()) from None
    for word in words:
        if "=" not in word.strip("=") and not (word.endswith("=") and len(word) > 1):
            raise UsageError(f"{shown(word)} is not key=value; write it with no spaces, as step=3")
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
        return f"{value:.6f}".rstrip("0").rstrip(".") + "s"
    return _as_text(value)

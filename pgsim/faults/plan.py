"""A validated plan: a seed and the faults."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pgsim.errors import UsageError
from pgsim.faults.plan_file import read_document
from pgsim.faults.spec import Fault, FaultInput, parse_fault
from pgsim.faults.values import choices_for, shown, whole_number

FORMAT = 1
MAX_FAULTS = 1000
_KEYS = ("faults", "seed", "hosts", "format")

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    seed: int
    faults: tuple[Fault, ...]

    def random_pick(self, index: int) -> int:
        """`rank=random` in this fault means this number modulo the world size."""
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{index}".encode()).digest()[:6], "big")

    def resolved(self, world_size: int) -> "Plan":
        faults = (
            fault.on_rank(self.random_pick(index) % world_size)
            if fault.ranks == "random"
            else fault
            for index, fault in enumerate(self.faults)
        )
        return Plan(self.seed, tuple(faults))

    def require_ranks_below(self, world_size: int) -> None:
        for fault in self.faults:
            if not isinstance(fault.ranks, str) and max(fault.ranks) >= world_size:
                raise UsageError(
                    f"in the fault {shown(fault.spec)}: rank is {max(fault.ranks)}, but the job "
                    f"has {world_size} ranks; expected a rank from 0 to {world_size - 1}"
                )

    def to_json(self) -> str:
        faults = [fault.canonical() for fault in self.faults]
        plan = {"format": FORMAT, "seed": self.seed, "hosts": 1, "faults": faults}
        return json.dumps(plan, indent=2) + "\n"


def parse_option(name: str, value: object, parse: Callable[[str], T]) -> T:
    try:
        return parse(str(value).strip())
    except ValueError as choices:
        raise UsageError(f"{name} is {shown(value)}; expected {choices}") from None


def make_plan(
    faults: Iterable[FaultInput] | FaultInput = (),
    path: Path | None = None,
    seed: int | str | None = None,
) -> Plan:
    """The file's faults, then `faults`. `seed` wins over the file's."""
    file_seed, parsed = _read_plan(path) if path is not None else (None, [])
    given = [faults] if isinstance(faults, str | Mapping) else faults
    parsed += [parse_fault(fault) for fault in given]
    if len(parsed) > MAX_FAULTS:
        raise UsageError(f"there are {len(parsed)} faults; expected at most {MAX_FAULTS}")
    chosen = file_seed if seed is None else _parse_seed(seed)
    return Plan(secrets.randbelow(10**6) if chosen is None else chosen, tuple(parsed))


def require_one_host(hosts: object) -> None:
    if parse_option("hosts", hosts, whole_number(1)) != 1:
        raise UsageError(f"hosts is {shown(hosts)}; expected 1, as pgsim simulates one host")


def _parse_seed(seed: object) -> int:
    return parse_option("seed", seed, whole_number(0, 2**64 - 1))


def _read_plan(path: Path) -> tuple[int | None, list[Fault]]:
    try:
        document = read_document(path)
        if not isinstance(document, dict):
            raise UsageError(
                f"it holds {shown(document) if document else 'nothing'}; expected a mapping such "
                "as {seed: 7, faults: [hang rank=1 step=3]}"
            )
        version = document.get("format", FORMAT)
        if parse_option("format", version, whole_number(1)) > FORMAT:
            raise UsageError(f"format is {version}, from a newer pgsim; expected {FORMAT}")
        for key in document:
            if key not in _KEYS:
                raise UsageError(f"unknown key {shown(key)}; expected {choices_for(key, _KEYS)}")
        require_one_host(document.get("hosts", 1))
        faults = document.get("faults", [])
        if not isinstance(faults, list):
            raise UsageError(f"faults is {shown(faults)}; expected a list of specs or mappings")
        seed = document.get("seed")
        return None if seed is None else _parse_seed(seed), [parse_fault(f) for f in faults]
    except UsageError as error:
        raise UsageError(f"in the plan {path}: {error}") from None

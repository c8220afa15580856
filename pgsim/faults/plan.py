"""A validated plan: a seed, the hosts and the faults."""

import functools
import hashlib
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pgsim.base.errors import NewerFormatError, UsageError
from pgsim.base.values import MAX_HOSTS, choices_for, parse_option, shown, whole_number
from pgsim.faults.plan_file import read_document
from pgsim.faults.spec import Fault, FaultInput, parse_fault

FORMAT = 1
MAX_FAULTS = 1000
_KEYS = ("faults", "seed", "hosts", "format")


@dataclass(frozen=True)
class Plan:
    seed: int
    faults: tuple[Fault, ...]
    hosts: int = 1

    def salt(self, index: int) -> int:
        """Feeds this fault's random choices. `rank=random` means it modulo the world size."""
        return int.from_bytes(hashlib.sha256(f"{self.seed}/{index}".encode()).digest()[:6], "big")

    def resolved(self, world_size: int) -> "Plan":
        faults = (
            fault.on_rank(self.salt(index) % world_size) if fault.ranks == "random" else fault
            for index, fault in enumerate(self.faults)
        )
        return Plan(self.seed, tuple(faults), self.hosts)

    @functools.cached_property
    def index_of_id(self) -> dict[str, int]:
        return {f.values["id"]: index for index, f in enumerate(self.faults) if "id" in f.values}

    def native_faults(self, start_ns: int) -> list[dict[str, object]]:
        return [
            {
                **fault.native_fields(self.salt(index), start_ns),
                "plan_index": index,
                "after_index": self.index_of_id.get(fault.predecessor or ""),
            }
            for index, fault in enumerate(self.faults)
        ]

    def require_ranks_below(self, world_size: int) -> None:
        if self.hosts > world_size:
            raise UsageError(
                f"hosts is {self.hosts}, but the job has {world_size} ranks; expected from 1 to "
                f"{world_size}"
            )
        for fault in self.faults:
            if not isinstance(fault.ranks, str) and max(fault.ranks) >= world_size:
                fault.refuse(
                    f"rank is {max(fault.ranks)}, but the job has {world_size} ranks; expected a "
                    f"rank from 0 to {world_size - 1}"
                )

    def require_consistent(self) -> None:
        for index, fault in enumerate(self.faults):
            if (host := max(fault.hosts, default=0)) >= self.hosts:
                fault.refuse(
                    f"it names host {host}, but hosts is {self.hosts}; expected a host from 0 to "
                    f"{self.hosts - 1}, or --hosts {host + 1}"
                )
            if self.index_of_id.get(fault.value("id"), index) != index:
                fault.refuse(f"id is {shown(fault.value('id'))}, which another fault has too")
        for fault in self.faults:
            self._require_chain_to_end(fault)

    def _require_chain_to_end(self, fault: Fault) -> None:
        chain = {fault.value("id"): None}
        while after := fault.predecessor:
            if after not in self.index_of_id:
                ids = choices_for(after, self.index_of_id) if self.index_of_id else "a fault's id"
                fault.refuse(f"after is {shown(after)}; expected a duration or {ids}")
            if after in chain:
                loop = " after ".join([*filter(None, chain), after])
                fault.refuse(f"after loops, so it can never fire: {shown(loop)}")
            chain[after] = None
            fault = self.faults[self.index_of_id[after]]

    def to_json(self) -> str:
        faults = [fault.canonical() for fault in self.faults]
        plan = {"format": FORMAT, "seed": self.seed, "hosts": self.hosts, "faults": faults}
        return json.dumps(plan, indent=2) + "\n"


def make_plan(
    faults: Iterable[FaultInput] | FaultInput = (),
    path: Path | None = None,
    seed: int | str | None = None,
    hosts: int | str | None = None,
) -> Plan:
    """The file's faults, then `faults`. `seed` and `hosts` win over the file's."""
    in_file = _read_plan(path) if path is not None else Plan(_any_seed(), ())
    given = [faults] if isinstance(faults, str | Mapping) else faults
    parsed = (*in_file.faults, *map(parse_fault, given))
    if len(parsed) > MAX_FAULTS:
        raise UsageError(f"there are {len(parsed)} faults; expected at most {MAX_FAULTS}")
    plan = Plan(
        in_file.seed if seed is None else _parse_seed(seed),
        parsed,
        in_file.hosts if hosts is None else _parse_hosts(hosts),
    )
    plan.require_consistent()
    return plan


def _any_seed() -> int:
    return secrets.randbelow(10**6)


def _parse_hosts(hosts: object) -> int:
    return parse_option("hosts", hosts, whole_number(1, MAX_HOSTS))


def _parse_seed(seed: object) -> int:
    return parse_option("seed", seed, whole_number(0, 2**64 - 1))


def _read_plan(path: Path) -> Plan:
    try:
        document = read_document(path)
        if not isinstance(document, dict):
            raise UsageError(
                f"it holds {shown(document) if document else 'nothing'}; expected a mapping such "
                "as {seed: 7, faults: [hang rank=1 step=3]}"
            )
        version = document.get("format", FORMAT)
        if parse_option("format", version, whole_number(1)) > FORMAT:
            raise NewerFormatError(f"format is {version}, from a newer pgsim; expected {FORMAT}")
        for key in document:
            if key not in _KEYS:
                raise UsageError(f"unknown key {shown(key)}; expected {choices_for(key, _KEYS)}")
        faults = document.get("faults", [])
        if not isinstance(faults, list):
            raise UsageError(f"faults is {shown(faults)}; expected a list of specs or mappings")
        seed = document.get("seed")
        return Plan(
            _any_seed() if seed is None else _parse_seed(seed),
            tuple(map(parse_fault, faults)),
            _parse_hosts(document.get("hosts", 1)),
        )
    except UsageError as error:
        raise type(error)(f"in the plan {path}: {error}") from None

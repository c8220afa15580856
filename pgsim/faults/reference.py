"""The catalogue as tables, for `pgsim faults` and docs/faults.md."""

from typing import NamedTuple

from pgsim.faults.catalogue import KINDS, OWN_KEYS, TRIGGER_KEYS


class Table(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def tables() -> list[Table]:
    kinds: list[tuple[str, ...]] = [
        (kind.name, kind.effect, ", ".join(key.name for key in kind.own_keys))
        for kind in KINDS.values()
    ]
    keys: list[tuple[str, ...]] = [
        (f"{key.name}={key.example}", key.meaning) for key in (*TRIGGER_KEYS, *OWN_KEYS)
    ]
    return [Table(("Kind", "What happens", "Own keys"), kinds), Table(("Key", "Meaning"), keys)]


def as_markdown(table: Table) -> str:
    rows = [(f"`{first}`", *rest) for first, *rest in table.rows]
    lines = [table.headings, ["---"] * len(table.headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)

"""The catalogue as tables, for `pgsim faults` and docs/faults.md."""

from typing import NamedTuple

from pgsim.faults.catalogue import KINDS, TARGETS
from pgsim.faults.keys import TRIGGER_KEYS, Key


class Table(NamedTuple):
    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def tables() -> list[Table]:
    kinds: list[tuple[str, ...]] = [
        (kind.name, kind.effect, ", ".join(t for t in TARGETS if t not in kind.lacking))
        for kind in KINDS.values()
    ]
    shared: list[tuple[str, ...]] = [_describe(key) for key in TRIGGER_KEYS]
    kinds_with: dict[tuple[str, str], list[str]] = {}
    for kind in KINDS.values():
        for key in kind.own_keys:
            kinds_with.setdefault(_describe(key), []).append(kind.name)
    own: list[tuple[str, ...]] = [
        (example, ", ".join(names), meaning) for (example, meaning), names in kinds_with.items()
    ]
    return [
        Table(("Kind", "What happens", "Where"), kinds),
        Table(("Key", "Who and when"), shared),
        Table(("Key", "Of", "Meaning"), own),
    ]


def _describe(key: Key) -> tuple[str, str]:
    meaning = f"{key.meaning}. Default: {key.default}" if key.default else key.meaning
    return f"{key.name}={key.example}", meaning


def as_markdown(table: Table) -> str:
    rows = [(f"`{first}`", *rest) for first, *rest in table.rows]
    lines = [table.headings, ["---"] * len(table.headings), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)

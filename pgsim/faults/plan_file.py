"""Reads YAML or JSON into text, lists and mappings.

Scalars stay text, so that they go through the same parsers as a spec: YAML would read `010` as 8
and `1:30` as 90.
"""

import codecs
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from pgsim.base.errors import UsageError
from pgsim.base.values import shown

MAX_BYTES = 256 << 10
MAX_VALUES = 50_000
MAX_DEPTH = 8


def read_document(path: Path) -> object:
    text = _read_text(path)
    try:
        try:
            # YAML covers JSON, except that it forbids tabs.
            return json.loads(text, object_pairs_hook=_mapping, parse_int=str, parse_float=str)
        except json.JSONDecodeError:
            root = yaml.compose(text, yaml.BaseLoader)
            return root and _expand(root, iter(range(MAX_VALUES, 0, -1)), MAX_DEPTH)
    except yaml.YAMLError as error:
        reason = _describe(error)
        # Text that is pasted from a web page has these, and they look like any other space.
        if (place := text.find("\N{NO-BREAK SPACE}")) >= 0:
            line = text.count("\n", 0, place) + 1
            reason += f"; line {line} has a no-break space, where YAML needs a plain one"
        raise UsageError(f"it is neither YAML nor JSON: {reason}") from None
    except RecursionError:
        raise UsageError(f"it is nested more than {MAX_DEPTH} deep") from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"it cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"it is larger than {MAX_BYTES >> 10} KiB")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"byte {error.start} is not text; save the file as UTF-8") from None


def _mapping(pairs: Iterable[tuple[object, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        name = str(key).strip().lower()
        if name in mapping:
            raise UsageError(f"the key {shown(key)} is given twice")
        mapping[name] = value
    return mapping


def _expand(node: yaml.Node, budget: Iterator[int], depth: int) -> object:
    """Aliases are copied out, so they count against the limits each time."""
    if not next(budget, 0):
        raise UsageError(f"it holds more than {MAX_VALUES} values")
    if depth == 0:
        raise RecursionError
    if isinstance(node, yaml.SequenceNode):
        return [_expand(item, budget, depth - 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _mapping(
            (_expand(key, budget, depth - 1), _expand(value, budget, depth - 1))
            for key, value in node.value
        )
    return node.value


def _describe(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
        return f"line {mark.line + 1}, column {mark.column + 1}: {error.problem}"
    return str(error).splitlines()[0]

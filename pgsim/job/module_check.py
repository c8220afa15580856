"""Finds out whether `python -m MODULE` would find its module, without running any of its code.

The job's folder and environment decide that, so this file's text runs in a Python of its own.
"""

import importlib.util
import pkgutil
import subprocess
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


def find_missing_module(name: str, cwd: Path, environment: Mapping[str, str]) -> str | None:
    """`name`, a package above it or its `__main__`, if that one is sure to be missing."""
    command = [sys.executable, "-c", Path(__file__).read_text(), name]
    check = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, check=False)
    _, found, missing = check.stdout.decode(errors="replace").rpartition("\0")
    return missing if found else None


def _first_missing(name: str) -> str | None:
    reached, *rest = name.split(".")
    specs = [spec] if (spec := importlib.util.find_spec(reached)) else []
    for part in [*rest, "__main__"]:
        if not specs:
            return reached
        # A folder with no __init__.py counts only if there is nothing else of that name.
        specs = [spec for spec in specs if spec.origin][:1] or specs
        is_whole_module = specs[0].submodule_search_locations is None and reached == name
        if is_whole_module or _may_add_modules(specs[0]):
            return None
        reached = f"{reached}.{part}"
        specs = _find(reached, [f for spec in specs for f in spec.submodule_search_locations or []])
    return None if specs else reached


def _may_add_modules(package: ModuleSpec) -> bool:
    if not package.origin:
        return False
    source = Path(package.origin).read_bytes()
    return any(word in source for word in (b"__path__", b"sys.modules", b"meta_path"))


def _find(name: str, folders: list[str]) -> list[ModuleSpec]:
    """PathFinder would need the parent to be imported, so its folders are asked one by one."""
    in_folders = (finder.find_spec(name) for finder in map(pkgutil.get_importer, folders) if finder)
    others = (finder for finder in sys.meta_path if finder is not PathFinder)
    return list(filter(None, [*in_folders, *(other.find_spec(name, folders) for other in others)]))


if __name__ == "__main__" and (first := _first_missing(sys.argv[1])):
    print(f"\0{first}", end="")

"""The run with no faults that a marked test's `same` compares with."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from pgsim.base.errors import UsageError
from pgsim.faults.plan import make_plan
from pgsim.report.run import Run
from pgsim.report.sameness import Same
from pgsim.report.summary import why_it_fails


def run_cleanly(
    item: pytest.Function,
    same: Same,
    arguments: dict[str, object],
    options: dict[str, Any],
    start: Callable[..., Run],
) -> Run:
    """Call it first. If the two runs share a checkpoint after all, the fault then never fires."""
    if options["expect"] != "completed":
        raise UsageError(f"expect is {options['expect']!r}; expected completed, as same is given")
    if options.get("full_size"):
        raise UsageError("same is given with full_size, whose values are dropped; expected one")
    folders: pytest.TempPathFactory = item._request.getfixturevalue("tmp_path_factory")
    if isinstance(original := item.funcargs.get("tmp_path"), Path):
        copy = shutil.copytree(original, folders.mktemp("clean") / "tmp", symlinks=True)
        arguments = {
            name: copy / value.relative_to(original)
            if isinstance(value, Path) and value.is_relative_to(original)
            else value
            for name, value in arguments.items()
        }
    plan = make_plan(path=options.get("plan") and Path(options["plan"]), hosts=options.get("hosts"))
    faultless = {"faults": (), "plan": None, "hosts": plan.hosts, "out": folders.mktemp("pgsim")}
    clean = start(arguments, {**options, **faultless})
    if clean.exit_code:
        raise UsageError(f"with no fault at all, {why_it_fails(clean)}; see {clean.folder}")
    same.require_match_in(clean)
    return clean

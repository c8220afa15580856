"""Where a run goes if it is given no folder."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

parents: list[Callable[[], Path]] = []
"""The last of these replaces pgsim-runs/. A pytest session adds one."""


def new_default_folder() -> Path:
    parent = parents[-1]() if parents else _make_usual_parent()
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))


def _make_usual_parent() -> Path:
    parent = Path("pgsim-runs")
    with contextlib.suppress(FileExistsError):
        parent.mkdir()
        (parent / ".gitignore").write_text("*\n")
    return parent

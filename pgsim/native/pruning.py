"""Removes the builds that nobody has used for a long time.

Whoever uses a build sets its folder's time, and holds a shared lock on the folder until it exits.
"""

import contextlib
import fcntl
import os
import re
import shutil
import time
from pathlib import Path

from pgsim.vendors import VENDORS

UNUSED_DAYS = 30
_BUILD_NAME = re.compile(rf"({'|'.join(vendor.device for vendor in VENDORS)})-[0-9a-f]{{16}}")
_LIBRARY_NAME = re.compile(r".+\.(so(\.[0-9]+)*|a)")

_held: dict[Path, int] = {}


def keep_while_running(build: Path) -> None:
    """The folder may not exist yet, or be on a disk that this user can only read."""
    with contextlib.suppress(OSError):
        folder = os.open(build, os.O_RDONLY)
        earlier, _held[build] = _held.get(build), folder
        try:
            fcntl.flock(folder, fcntl.LOCK_SH)
        finally:
            if earlier is not None:
                os.close(earlier)
        os.utime(folder)


def remove_unused(cache: Path) -> None:
    """Call it with the cache's lock held. It leaves alone whatever pgsim did not make."""
    for build in cache.iterdir():
        if _BUILD_NAME.fullmatch(build.name):
            with contextlib.suppress(OSError):
                _remove_if_unused(build)


def _remove_if_unused(build: Path) -> None:
    folder = os.open(build, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Loading the extension moves its access time, even for a user who cannot set the folder's.
        last_use = max(build.stat().st_mtime, (build / "pgsim_torch.so").stat().st_atime)
        is_ours = all(_LIBRARY_NAME.fullmatch(name) for name in os.listdir(folder))
        if is_ours and time.time() - last_use > UNUSED_DAYS * 86400:
            shutil.rmtree(build)
    finally:
        os.close(folder)

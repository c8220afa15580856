"""The code that a search has run, so that results from before a fix do not count after it."""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from pgsim.record.state import JobState
from pgsim.search.sharing import files_used

_SETTINGS_FILES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
_SCRIPTS = (".py", ".sh", ".bash")


def code_named_in(words: Iterable[str], cwd: Path) -> Iterator[Path]:
    """The scripts that a command names, also in a shell's line, and those that they name."""
    waiting, seen = list(words), set()
    while waiting:
        if (word := waiting.pop()) in seen:
            continue
        seen.add(word)
        waiting += re.split(r"""[\s=;&|()"']+""", word)
        with contextlib.suppress(ValueError):
            waiting += shlex.split(word)
        with contextlib.suppress(OSError, ValueError):
            if (path := cwd / word).is_file() and _is_script(path):
                yield path.resolve()
                if path.suffix != ".py":
                    waiting += path.read_text(errors="replace").split()


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in _SCRIPTS or file.read(2) == b"#!"


def code_run_in(state: JobState) -> list[Path]:
    """With the settings that the job read, and without what it generated."""
    read = files_used(state, "read")
    used = [
        *files_used(state, "code"),
        *(path for path in read if path.endswith(_SETTINGS_FILES)),
    ]
    written = set(files_used(state, "write"))
    return [Path(path) for path in used if path not in written and os.path.exists(path)]


def digest_of(path: Path) -> str | None:
    """Of a file, or of a package's Python files. None if it cannot be read."""
    digest = hashlib.sha256()
    try:
        for file in sorted(path.rglob("*.py")) if path.is_dir() else [path]:
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    except OSError:
        return None
    return digest.hexdigest()

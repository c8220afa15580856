"""Logs the code that a search's job runs, and the files that it uses outside its run's folder.

pgsim/search/code.py and pgsim/search/sharing.py read the log.
"""

import contextlib
import errno
import os
import re
import site
import stat
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from typing import Any

from pgsim.base.paths import PACKAGE_FOLDER
from pgsim.record import events
from pgsim.record.log import log, own_run

# A data set may have millions of files.
_MAX_PATHS_OF_A_USE = 1000
_STANDARD_LIBRARY = os.path.realpath(os.path.dirname(os.__file__)) + os.sep
_PGSIM = os.path.realpath(PACKAGE_FOLDER)
_INSTALLED_PACKAGE = re.compile(r".*/(site|dist)-packages/[^/]+")
_CACHE_VARIABLES = ("_CACHE", "_CACHE_DIR", "_CACHE_HOME", "HF_HOME", "TORCH_HOME")


def watch_files() -> None:
    import torch.serialization

    watcher = _FileWatcher()
    files = {}
    for module in list(sys.modules.values()):
        # A module that loads its names lazily must not be asked for any.
        with contextlib.suppress(AttributeError, KeyError, TypeError):
            file = object.__getattribute__(module, "__dict__")["__file__"]
            # Resolving thousands of paths would take much of a warm trial's time.
            files[package[0] if (package := _INSTALLED_PACKAGE.match(file)) else file] = file
    for file in files.values():
        watcher.note_code(file)
    sys.addaudithook(watcher.audit)
    watcher.follow_writer(torch.serialization._open_zipfile_writer_file, "__init__")
    watcher.follow_safetensors()


class _FileWatcher:
    def __init__(self) -> None:
        self._started = own_run().job_file.stat().st_ctime_ns
        self._run_folder = _as_prefix(str(own_run().path))
        self._cwd = _as_prefix(os.getcwd())
        # An environment may inherit its packages from another.
        added = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
        self._installed = tuple(
            map(_as_prefix, [*site.getsitepackages(), site.getusersitepackages(), *added])
        )
        self._settings = _as_prefix(os.path.expanduser("~")) + "."
        self._caches = (
            self._settings + "cache/",
            _as_prefix(tempfile.gettempdir()) + "torchinductor_",
            *(_as_prefix(v) for n, v in os.environ.items() if v and n.endswith(_CACHE_VARIABLES)),
        )
        self._logged: set[tuple[str, str]] = set()
        self._counts: Counter[str] = Counter()
        self._follows_safetensors = False
        self._handlers: dict[str, Callable[..., None]] = {
            "exec": self._on_exec,
            "import": self._on_import,
            "open": self._on_open,
            "os.remove": self._on_remove,
            "os.rename": self._on_rename,
            "os.truncate": lambda path, _: self._note_write(path),
        }

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (handler := self._handlers.get(event)) is not None:
            handler(*arguments)

    def follow_writer(self, owner: Any, name: str) -> None:
        """For native code that opens the file which its second argument names."""
        original = getattr(owner, name)

        def write(*args: Any, **kwargs: Any) -> Any:
            self._note_write(args[1] if len(args) > 1 else kwargs.get("filename"))
            return original(*args, **kwargs)

        setattr(owner, name, write)

    def follow_safetensors(self) -> None:
        package = sys.modules.get("safetensors")
        if not self._follows_safetensors and hasattr(package, "serialize_file"):
            self._follows_safetensors = True
            self.follow_writer(package, "serialize_file")

    def note_code(self, file: object) -> None:
        """An installed package stands for all of its files."""
        if (path := _resolved(file)) is None or not os.path.isfile(path):
            return
        if root := next((root for root in self._installed if path.startswith(root)), None):
            self._log("code", root + path.removeprefix(root).partition(os.sep)[0])
        elif path.startswith(_PGSIM + os.sep):
            self._log("code", _PGSIM)
        elif not self._is_exempt(path):
            self._log("code", path)

    def _on_exec(self, code: object) -> None:
        self.note_code(getattr(code, "co_filename", None))
        self.follow_safetensors()

    def _on_import(self, _: str, extension_file: str | None, *__: object) -> None:
        self.note_code(extension_file)

    def _on_open(self, file: object, _: object, flags: int) -> None:
        # tempfile names only the folder, and lines that are appended overwrite nothing.
        if flags & os.O_APPEND or (path := self._outside(file)) is None or os.path.isdir(path):
            return
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._note_write(path)
        elif os.path.isfile(path):
            self._log("read", path)

    def _on_remove(self, file: object, folder: int) -> None:
        self._note_write(file, folder, must_exist=True)

    def _on_rename(self, old: object, new: object, old_folder: int, new_folder: int) -> None:
        self._note_write(old, old_folder, must_exist=True)
        self._note_write(new, new_folder)

    def _note_write(self, file: object, folder: int = -1, *, must_exist: bool = False) -> None:
        """Raises PermissionError to save a file that is older than the run."""
        if (path := self._outside(file, folder)) is None:
            return
        try:
            status = os.stat(path)
        except OSError:
            if not must_exist:
                self._log("write", path)
            return
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return
        is_older = status.st_ctime_ns < self._started and ("write", path) not in self._logged
        if is_older and status.st_size and stat.S_ISREG(status.st_mode):
            self._log("refused", path)
            raise PermissionError(errno.EPERM, "pgsim explore keeps an earlier file", path)
        self._log("write", path)

    def _outside(self, file: object, folder: int = -1) -> str | None:
        """The path, if it is one that the trials of a search must not share."""
        path = _resolved(file, folder)
        if path is None or path.endswith(".lock") or "/__pycache__/" in path:
            return None
        is_setting = path.startswith(self._settings) and not self._cwd.startswith(self._settings)
        return None if is_setting or self._is_exempt(path) else path

    def _is_exempt(self, path: str) -> bool:
        own = (self._run_folder, _STANDARD_LIBRARY, *self._installed, "/proc/", "/sys/")
        return path.startswith(own) or any(
            path.startswith(cache) and not self._cwd.startswith(cache) for cache in self._caches
        )

    def _log(self, use: events.FileUse, path: str) -> None:
        has_room = use == "code" or self._counts[use] < _MAX_PATHS_OF_A_USE
        if has_room and (use, path) not in self._logged:
            self._logged.add((use, path))
            self._counts[use] += 1
            log(events.File(use=use, path=path))


def _as_prefix(folder: str) -> str:
    return os.path.join(os.path.realpath(folder), "")


def _resolved(file: object, folder: int = -1) -> str | None:
    """`folder` is the descriptor that a relative path starts from, if it is not negative."""
    if not isinstance(file, str | bytes | os.PathLike):
        return None
    start = f"/proc/self/fd/{folder}" if folder >= 0 else ""
    try:
        return os.path.realpath(os.path.join(start, os.fsdecode(file)))
    except (OSError, ValueError):
        return None

"""Logs the libraries that a rank imports, for as long as a server could import them in its place.

That ends when the script has changed something that an import might look at, or when an import
does something that forked ranks would share or lack. The script's variables are logged instead.
"""

import contextlib
import importlib.util
import logging
import os
import random
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from pgsim.launcher import origins
from pgsim.rank.importing import once_imported
from pgsim.rank.simulation import Simulation
from pgsim.record.folder import write_private
from pgsim.record.log import own_run
from pgsim.record.orders import DYNAMO, VARYING, Import, line_for

# Both the import statement and importlib look this module's `_find_and_load` up by name.
_MACHINERY: Any = sys.modules["_frozen_importlib"]
_READ_BY_DYNAMO = (
    *("TORCHDYNAMO_", "TORCHINDUCTOR_", "TORCH_COMPILE", "TORCH_DYNAMO", "TORCH_LOGS", "TRITON_"),
)
_SET_BY_DYNAMO = "TORCHINDUCTOR_CACHE_DIR"

_current: "_ImportLog | None" = None


def start(rank: int) -> None:
    global _current
    _current = _ImportLog(rank)


def stop() -> None:
    if _current is not None:
        _current.stop()


class _ImportLog:
    def __init__(self, rank: int) -> None:
        self._path = own_run().imports_of(rank)
        write_private(self._path, b"")
        self._read: set[str] = set()
        self._temporary: list[str] = []
        self._namespaces: dict[str, dict[str, Any]] = {}
        self._opened: set[str] = set()
        self._variables: dict[str, str | None] = {}
        self._has_seen_what_varies = self._is_in_library = self._has_stopped = False
        self._surroundings = _surroundings()
        sys.addaudithook(self._audit)
        self._stop_following = origins.follow_environment(self._read)
        self._load: Callable[..., object] = _MACHINERY._find_and_load
        _MACHINERY._find_and_load = self._load_and_log
        self._remember()

    def stop(self) -> None:
        if not self._has_stopped:
            self._has_stopped, self._namespaces = True, {}
            _MACHINERY._find_and_load = self._load
            self._stop_following()
            if DYNAMO not in sys.modules and os.getpid() == self._surroundings[0]:
                once_imported(DYNAMO, self._log_dynamo)

    def _remember(self) -> None:
        self._environment = dict(os.environ)
        self._namespaces = {
            name: dict(origins.namespace_of(module))
            for name, module in list(sys.modules.items())
            if name != "__main__"
        }
        self._read.clear()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._has_stopped:
            return
        if event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
            self._temporary.append(arguments[0])
        elif event == "open" and self._is_in_library and not isinstance(arguments[0], int):
            self._opened.add(os.path.abspath(os.fsdecode(arguments[0])))

    def _load_and_log(self, name: str, *more: object) -> object:
        if self._is_in_library or name in sys.modules or not _is_library(name):
            return self._load(name, *more)
        if not self._take_in_the_scripts_changes():
            self.stop()
            return self._load(name, *more)
        before, files, self._is_in_library = set(sys.modules), _open_files(), True
        is_logged = False
        try:
            module = self._load(name, *more)
            loaded = sys.modules.keys() - before
            if self._can_be_shared(loaded) and _open_files() == files:
                self._log(Import(name, tuple(sorted(self._variables.items()))), len(loaded))
                self._remember()
                is_logged = True
            return module
        finally:
            self._is_in_library = False
            if not is_logged:
                self.stop()

    def _take_in_the_scripts_changes(self) -> bool:
        """Returns whether they are only variables, with values that any run would give them."""
        self._has_seen_what_varies |= bool(self._read & VARYING or self._temporary)
        changes = self._changed_variables()
        self._variables.update(changes)
        self._environment = dict(os.environ)
        self._read.clear()
        self._temporary.clear()
        self._opened.clear()
        run = str(own_run().path)
        may_vary = self._has_seen_what_varies or any(run in (v or "") for v in changes.values())
        return not (
            (changes and may_vary)
            or changes.keys() & VARYING
            or _surroundings() != self._surroundings
            or any(map(_is_mock, sys.modules.keys() - self._namespaces.keys()))
            or any(map(self._is_patched, self._namespaces))
        )

    def _can_be_shared(self, loaded: set[str]) -> bool:
        return not (
            self._read & VARYING
            or _surroundings() != self._surroundings
            or any(map(os.path.lexists, self._temporary))
            # The script sets them after a server's import, and would undo the library's change.
            or self._changed_variables().keys() & self._variables.keys()
            or origins.any_is_users(loaded)
            or any(map(_is_jobs_file, self._opened))
            # pgsim could not put its own hooks underneath.
            or self._is_patched("torch.distributed")
        )

    def _changed_variables(self) -> dict[str, str | None]:
        now = dict(os.environ)
        names = now.keys() | self._environment.keys()
        return {
            name: now.get(name) for name in names if now.get(name) != self._environment.get(name)
        }

    def _is_patched(self, module: str) -> bool:
        now = origins.namespace_of(sys.modules.get(module))
        earlier = self._namespaces[module].items()
        return any(now.get(name) is not value and callable(value) for name, value in earlier)

    def _log_dynamo(self) -> None:
        """A cold launcher too imports it early for a script that seems to need it."""
        changed = {**self._variables, **self._changed_variables()}
        if not any(name.startswith(_READ_BY_DYNAMO) and name != _SET_BY_DYNAMO for name in changed):
            self._log(Import(DYNAMO), sum(name.startswith(DYNAMO) for name in list(sys.modules)))

    def _log(self, step: Import, modules: int) -> None:
        with contextlib.suppress(OSError):
            file = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            with open(file, "wb") as log:
                log.write(line_for(step, modules))


def _is_library(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names or package == "pgsim":
        return False
    if package in sys.modules:
        spec = origins.namespace_of(sys.modules[package]).get("__spec__")
    else:
        spec = importlib.util.find_spec(package)
    places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    return any(places) and not any(map(origins.is_users, places))


def _is_mock(name: str) -> bool:
    """Whether the script put it in sys.modules, to hide or to replace a library."""
    if name.partition(".")[0] in {*sys.stdlib_module_names, "__main__", "__mp_main__"}:
        return False
    return "__file__" not in origins.namespace_of(sys.modules[name])


def _is_jobs_file(path: str) -> bool:
    """It may change between runs, and a fault may be planned at a call on it."""
    folders = tuple(os.path.join(folder, "") for folder in (os.getcwd(), own_run().scratch))
    is_pythons = path.endswith(".pyc") or "-info/" in path
    is_pgsims = path.startswith(os.path.join(own_run().job, ""))
    return path.startswith(folders) and origins.is_users(path) and not (is_pythons or is_pgsims)


def _open_files() -> set[str]:
    return set(os.listdir("/proc/self/fd"))


def _surroundings() -> tuple[object, ...]:
    """What a script or an import must leave as it is. The process's id comes first."""
    import torch

    assert Simulation.current is not None
    return (
        os.getpid(),
        os.stat(".")[1:3],
        (sys.stdout, sys.stderr, logging.root.level, *logging.root.handlers),
        threading.active_count(),
        [signal.getsignal(number) for number in signal.Signals],
        Simulation.current.devices_are_fixed,
        torch.distributed.is_initialized(),
        (torch.get_default_dtype(), torch.is_grad_enabled(), torch._C._len_torch_function_stack()),
        (random.getstate(), torch.initial_seed()),
    )

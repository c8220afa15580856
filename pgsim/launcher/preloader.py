"""Makes a server's imports, and knows whether they can stand in for a job's own."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from types import FunctionType
from typing import Any

from pgsim.base.system_calls import memfd_create
from pgsim.launcher import fast_exit, origins
from pgsim.rank import member, startup
from pgsim.rank.simulation import Simulation
from pgsim.record.job_file import JobFile
from pgsim.record.orders import VARYING, Import

# Each job would otherwise import them as it joins.
_HOOKS = ("devices.hardware", "moments.hooks", "recording.races", "recording.recorder")


class Printed:
    """What some imports wrote to the standard streams, to be written again in each job."""

    def __init__(self) -> None:
        self._texts = {1: b"", 2: b""}

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        files = {stream: (os.dup(stream), memfd_create("pgsim")) for stream in self._texts}
        for stream, (_, file) in files.items():
            os.dup2(file, stream)
        try:
            yield
        finally:
            for stream, (earlier, file) in files.items():
                os.dup2(earlier, stream)
                self._texts[stream] += os.pread(file, os.fstat(file).st_size, 0)
                os.close(earlier)
                os.close(file)

    def repeat(self) -> None:
        for stream, text in self._texts.items():
            while text:
                text = text[os.write(stream, text) :]


class Preloader:
    def __init__(self, job: JobFile) -> None:
        """Loads the simulator and torch as `job` needs them, but does not join it."""
        self.printed_by_torch, self.printed_by_libraries = Printed(), Printed()
        self._imports: list[Import] = []
        self._sought: set[str] = set()
        self._borrowed: list[tuple[dict[str, Any], str, dict[str, Any], FunctionType]] = []
        self._is_sound = not origins.any_is_users(sys.modules)
        if self._is_sound:
            with self._importing(self.printed_by_torch):
                simulation = member.simulation_for(job)
                importlib.import_module("torch.distributed")
                startup.complete(simulation)
                startup.prepare_for_forks()
                for module in _HOOKS:
                    importlib.import_module(f"pgsim.rank.{module}")
        self._torchs_modules = set(sys.modules)

    def prepare(self, imports: list[Import], path: list[str]) -> bool:
        """Returns whether a job that puts `path` first would import the same modules."""
        assert imports[: len(self._imports)] == self._imports
        if self._is_sound and (rest := imports[len(self._imports) :]):
            with self._importing(self.printed_by_libraries):
                for step in rest:
                    _make(step)
                self._borrowed = list(_borrowed(self._torchs_modules))
        self._imports = imports
        return self._is_sound and not any(map(self._hides_a_module, path))

    def pass_on_hooks(self) -> None:
        """Cold, a library that imports a function of torch's by name would get pgsim's hook."""
        for namespace, name, home, function in self._borrowed:
            if namespace.get(name) is function:
                namespace[name] = home[function.__name__]

    def find_spec(self, name: str, *_: object) -> None:
        self._sought.add(name)

    @contextlib.contextmanager
    def _importing(self, printed: Printed) -> Iterator[None]:
        """An error is not reported here, as the job then starts cold and meets it by itself."""
        before, read = set(sys.modules), set[str]()
        self._is_sound = False
        stop_following = origins.follow_environment(read)
        sys.meta_path.insert(0, self)
        gc.disable()
        with contextlib.suppress(Exception), printed.capturing(), fast_exit.importing_for_ranks():
            yield
            is_users = origins.any_is_users(sys.modules.keys() - before)
            assert Simulation.current is not None
            # The number of devices depends on the job's ranks.
            has_devices = Simulation.current.devices_are_fixed
            self._is_sound = not (is_users or has_devices or read & VARYING)
        gc.freeze()
        gc.enable()
        sys.meta_path.remove(self)
        stop_following()

    def _hides_a_module(self, folder: str) -> bool:
        names = {entry.partition(".")[0] for entry in os.listdir(folder)} - {"pgsim", "__main__"}
        PathFinder.invalidate_caches()
        for name in names & (self._sought | sys.modules.keys()):
            # A folder with no __init__.py counts only if there is nothing else of that name.
            spec = PathFinder.find_spec(name, [folder])
            if spec and (spec.origin or name not in sys.modules):
                return True
        return False


def _make(step: Import) -> None:
    """The script will set its variables again, and may first look whether they are set."""
    earlier = [(name, os.environ.get(name)) for name, _ in step.variables]
    _set(step.variables)
    importlib.import_module(step.module)
    _set(earlier)


def _set(variables: Iterable[tuple[str, str | None]]) -> None:
    for name, text in variables:
        if text is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = text


def _borrowed(
    torchs_modules: set[str],
) -> Iterator[tuple[dict[str, Any], str, dict[str, Any], FunctionType]]:
    """Each function of those modules that a later one holds: where, by what name, and its home."""
    for module in sys.modules.keys() - torchs_modules:
        namespace = origins.namespace_of(sys.modules[module])
        for name, value in namespace.items():
            if type(value) is FunctionType and value.__module__ in torchs_modules:
                home = origins.namespace_of(sys.modules.get(value.__module__))
                if home.get(value.__name__) is value:
                    yield namespace, name, home, namespace[name]

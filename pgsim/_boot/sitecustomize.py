"""Python runs this at the start of every process of a job, as its folder is first on PYTHONPATH.

It stays small: nothing of pgsim is loaded until the process is a rank, is Ray's or imports torch.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
# The program may clear its environment.
_SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("PGSIM_")}


def _enter_job() -> None:
    """Imports the supervisor's own pgsim, and tells it which job this is."""
    if "pgsim" not in sys.modules:
        path = os.path.join(os.path.dirname(_HERE), "__init__.py")
        spec = importlib.util.spec_from_file_location("pgsim", path)
        assert spec is not None and spec.loader is not None
        sys.modules["pgsim"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pgsim"])
    from pgsim.record.log import set_own_run

    set_own_run(os.environ["PGSIM_JOB"])


def _announce_launch() -> None:
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        _enter_job()
        from pgsim.rank.recording.witness import announce_launch

        announce_launch()


def _follow_ray() -> None:
    for word in sys.orig_argv[1:3]:
        site, found, script = word.rpartition("/ray/")
        if found and script.startswith(("_private/", "dashboard/", "autoscaler/")):
            _enter_job()
            from pgsim.rank.ray_processes import follow_ray

            follow_ray(f"{site}/ray", script)
            return


@contextlib.contextmanager
def _failing_the_run() -> Iterator[None]:
    """A job that catches the error must not pass with no simulation."""
    try:
        yield
    except Exception as error:
        from pgsim.record import events
        from pgsim.record.log import log

        log(events.Error(str(error)))
        raise


class _TorchFinder:
    """Finds torch, or torch_npu if that comes first, as Python would, and wraps its import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ("torch", "torch_npu"):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is None or spec.loader is None or spec.origin is None:
            return spec
        import_torch = spec.loader.exec_module

        def import_torch_simulated(module: ModuleType) -> None:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            os.environ.update({**_SETTINGS, **os.environ})
            _enter_job()
            with _failing_the_run():
                from pgsim.rank import importing, member, startup

                job = member.read_job()
                simulation = member.simulation_for(job)
            with importing.collector_paused():
                import_torch(module)
                with _failing_the_run():
                    startup.complete(simulation)
                    member.JobMember(simulation, job)

        spec.loader.exec_module = import_torch_simulated  # type: ignore[method-assign]
        return spec


def _run_users_sitecustomize() -> None:
    rest = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    spec = PathFinder.find_spec("sitecustomize", rest)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if __name__ == "sitecustomize":
    if "PGSIM_JOB" in os.environ:
        _announce_launch()
        _follow_ray()
        sys.meta_path.insert(0, _TorchFinder())
    _run_users_sitecustomize()

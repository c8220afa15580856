"""Python runs this at the start of every process of a job, as its folder is first on PYTHONPATH.

It stays small: nothing of pgsim is loaded until the process is a rank or imports torch.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
MAX_EVENT_LOG_BYTES = 64 << 20
# The program may clear its environment.
_SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("PGSIM_")}


def job_folder() -> str:
    return os.environ.get("PGSIM_JOB") or _SETTINGS["PGSIM_JOB"]


def log_event(**fields: object) -> None:
    import json

    stamped = {**fields, "pid": os.getpid(), "time": time.monotonic_ns()}
    line, path = json.dumps(stamped).encode() + b"\n", os.path.join(job_folder(), "events.jsonl")
    # A full disk is not the job's error. The run fails by the mark, as in csrc/core/event_log.h.
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as events:
        if events.tell() < MAX_EVENT_LOG_BYTES and events.write(line) == len(line):
            return
    with contextlib.suppress(OSError):
        os.unlink(f"{path}.whole")


def announce_launch() -> None:
    """Notes a process that a launcher gave a rank, which may die before it joins a group."""
    rank = os.environ.get("RANK", "")
    inherited = os.environ.get("PGSIM_LAUNCHED", "").partition("@")[0] == rank
    if rank.isdecimal() and "WORLD_SIZE" in os.environ and not inherited:
        os.environ["PGSIM_LAUNCHED"] = f"{rank}@{os.getpid()}"
        log_event(event="launched", rank=int(rank), store=os.environ.get("MASTER_PORT", ""))
        _import_supervisors_pgsim()
        from pgsim.rank.witness import watch_this_process

        watch_this_process()


def _import_supervisors_pgsim() -> None:
    if "pgsim" not in sys.modules:
        path = os.path.join(os.path.dirname(_HERE), "__init__.py")
        spec = importlib.util.spec_from_file_location("pgsim", path)
        assert spec is not None and spec.loader is not None
        sys.modules["pgsim"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pgsim"])


@contextlib.contextmanager
def _failing_the_run() -> Iterator[None]:
    """A job that catches the error must not pass with no simulation."""
    try:
        yield
    except Exception as error:
        log_event(event="error", message=str(error))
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
            with _failing_the_run():
                _import_supervisors_pgsim()
                from pgsim.rank.job import JobMember

                member = JobMember()
            import_torch(module)
            with _failing_the_run():
                member.after_torch_import()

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
        announce_launch()
        sys.meta_path.insert(0, _TorchFinder())
    _run_users_sitecustomize()

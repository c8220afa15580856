"""Break a distributed PyTorch job on purpose, with no accelerator.

Importing this package loads nothing else: each name is imported when it is first used.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgsim.base.errors import PgsimError, UsageError
    from pgsim.base.version import __version__
    from pgsim.devices import simulate_devices
    from pgsim.guard.internevo import llm_timeout
    from pgsim.job.replay import replay
    from pgsim.job.supervisor import run
    from pgsim.production.diagnose import diagnose
    from pgsim.report.run import Run, RunError
    from pgsim.report.stored import load
    from pgsim.search.explore import explore
    from pgsim.SimulatedProcessGroup import SimulatedProcessGroup
    from pgsim.testing.spawn import spawn
    from pgsim.timeout import timeout

__all__ = [
    "PgsimError",
    "Run",
    "RunError",
    "SimulatedProcessGroup",
    "UsageError",
    "__version__",
    "diagnose",
    "explore",
    "llm_timeout",
    "load",
    "replay",
    "run",
    "simulate_devices",
    "spawn",
    "timeout",
]

_HOMES = {
    "PgsimError": "pgsim.base.errors",
    "Run": "pgsim.report.run",
    "RunError": "pgsim.report.run",
    "SimulatedProcessGroup": "pgsim.SimulatedProcessGroup",
    "UsageError": "pgsim.base.errors",
    "__version__": "pgsim.base.version",
    "diagnose": "pgsim.production.diagnose",
    "explore": "pgsim.search.explore",
    "llm_timeout": "pgsim.guard.internevo",
    "load": "pgsim.report.stored",
    "replay": "pgsim.job.replay",
    "run": "pgsim.job.supervisor",
    "simulate_devices": "pgsim.devices",
    "spawn": "pgsim.testing.spawn",
    "timeout": "pgsim.timeout",
}


class _Package(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'pgsim' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __setattr__(self, name: str, value: object) -> None:
        # `import pgsim.SimulatedProcessGroup` would otherwise hide the class behind its module.
        if name in _HOMES and isinstance(value, ModuleType):
            value = getattr(value, name)
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package

"""Break a distributed PyTorch job on purpose, with no accelerator.

Importing this package loads nothing else: each name is imported when it is first used.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgsim.devices import simulate_devices
    from pgsim.errors import PgsimError, RunError, UsageError
    from pgsim.guard.internevo import llm_timeout
    from pgsim.job.replay import replay
    from pgsim.job.report import Run
    from pgsim.job.spawn import spawn
    from pgsim.job.stored import load
    from pgsim.job.supervisor import run
    from pgsim.search.explore import explore
    from pgsim.SimulatedProcessGroup import SimulatedProcessGroup
    from pgsim.timeout import timeout

__version__ = "0.1.0"
__all__ = [
    "PgsimError",
    "Run",
    "RunError",
    "SimulatedProcessGroup",
    "UsageError",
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
    "PgsimError": "pgsim.errors",
    "Run": "pgsim.job.report",
    "RunError": "pgsim.errors",
    "SimulatedProcessGroup": "pgsim.SimulatedProcessGroup",
    "UsageError": "pgsim.errors",
    "explore": "pgsim.search.explore",
    "llm_timeout": "pgsim.guard.internevo",
    "load": "pgsim.job.stored",
    "replay": "pgsim.job.replay",
    "run": "pgsim.job.supervisor",
    "simulate_devices": "pgsim.devices",
    "spawn": "pgsim.job.spawn",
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

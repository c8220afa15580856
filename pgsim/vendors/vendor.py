"""What pgsim must know about a vendor, without importing torch."""

import importlib
import os
import shlex
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Wheel(NamedTuple):
    """An installed package, with what its version.py says."""

    folder: Path
    facts: Mapping[str, str]

    @property
    def version(self) -> str:
        return self.facts["__version__"]


Wheels = Mapping[str, Wheel]
"""Those that are installed of torch and of the vendors' plug-ins, by module."""


class HeaderWheel(NamedTuple):
    folder: str
    header: str
    requirement: str


@dataclass(frozen=True, kw_only=True)
class Vendor:
    device: str
    backend: str

    is_default_for: Callable[[Wheels], bool]
    require_usable: Callable[[Wheels], None]
    """Raises PgsimError, with the fix, unless its device can be simulated with these."""
    plugin: str | None = None
    """The package that adds its device to torch."""
    header_wheels: Callable[[Wheel], Mapping[str, HeaderWheel]] = lambda torch: {}
    """Those that the build needs beside this torch, by the name that CMake knows each by."""
    tested_releases: tuple[str, ...]
    get_tested_wheels: str
    """A command."""

    stand_ins: tuple[str, ...] = ()
    """In the order of loading, under the names of the vendor's own libraries."""
    function_prefixes: tuple[str, ...] = ()
    """Patterns for the names of those libraries' functions."""
    device_files: tuple[str, ...]
    """One of them exists on a machine that has the real thing."""
    max_devices: int
    is_real_driver_loaded: Callable[[], bool] = lambda: False
    """Ask only while no simulation runs."""

    group_class: tuple[str, str]
    """The module and the name of the stock process group."""
    group_name_option: str = "group_name"
    backend_type: str
    """Its member of torch's ProcessGroup.BackendType."""
    lists_ranks_of_lone_group: bool = False
    """Whether a group that is made by hand has its ranks in its options."""
    abort_functions: tuple[str, ...] = ()
    """Those that it adds to torch.distributed."""
    housekeeping_threads: tuple[str, ...] = ()
    """Prefixes of the names of its watchdogs and monitors, whose waits are routine."""
    timeout_messages: tuple[str, ...] = ()
    """Patterns for how it reports a timeout, other than in torch's usual words."""

    networks: tuple[str, ...]
    """The values of --network that it can have."""
    ignored_settings: Mapping[str, str] = field(default_factory=dict)
    """Variables that can change how a real job fails, and what pgsim does whatever they say."""

    tuning_prefixes: tuple[str, ...]
    """Of the variables that set its timeouts and modes."""
    dump_file_variables: tuple[str, ...]
    heartbeat_variable: str | None = None
    hiding_variables: Mapping[str, str] = field(default_factory=dict)
    """They keep a job from finding its devices."""

    @property
    def has_device(self) -> bool:
        """False for Gloo, which runs on the host as it is."""
        return bool(self.stand_ins)

    @property
    def modules(self) -> tuple[str, ...]:
        return ("torch", self.plugin) if self.plugin else ("torch",)

    @property
    def is_present(self) -> bool:
        return any(map(os.path.exists, self.device_files))

    def group_options(self, given: Any = None) -> Any:
        module, name = self.group_class
        options = getattr(importlib.import_module(module), name).Options
        return given if isinstance(given, options) else options()


def pip_install(*requirements: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])

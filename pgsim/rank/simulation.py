"""Loads the stand-in libraries and the extension into this process."""

import atexit
import ctypes
import importlib.util
import sys
import weakref
from typing import Any, cast

from pgsim.base.errors import PgsimError
from pgsim.guard import communicators
from pgsim.native.extension import Extension, SimulatedBackend
from pgsim.native.installation import find_torch
from pgsim.native.libraries import Libraries
from pgsim.rank.clock import protect_heartbeats
from pgsim.vendors import vendor_of
from pgsim.vendors.vendor import Vendor


class Simulation:
    """It knows no job. Made before torch is imported, if possible; startup.py completes it."""

    current: "Simulation | None" = None
    extension: Extension

    def __init__(self, libraries: Libraries, *, simulates_devices: bool, hardware: bool) -> None:
        """With both, the simulated devices play the hardware's part."""
        self.libraries = libraries
        self.vendor: Vendor = vendor_of(libraries.device)
        self.simulates_devices = simulates_devices and bool(libraries.stand_ins)
        self.hardware = hardware and bool(libraries.stand_ins)
        self.torch_came_first = "torch._C" in sys.modules
        self._backends: weakref.WeakSet[SimulatedBackend] = weakref.WeakSet()
        self.core = ctypes.CDLL(str(libraries.core))
        # Being global and first makes the loader prefer them to the vendor's libraries.
        for stand_in in libraries.stand_ins if simulates_devices else []:
            ctypes.CDLL(str(stand_in), ctypes.RTLD_GLOBAL)

    def load_torch(self) -> None:
        for module in self.vendor.modules:
            importlib.import_module(module)
        self._load_torch_parts()
        self.extension.install_triggers(self._live_backends, self.hardware)
        atexit.register(self._release_for_exit)

    def backend_of(self, group: Any) -> Any:
        """None if the group has no backend for the device."""
        import torch

        device = torch.device(self.vendor.device)
        return group._get_backend(device) if device in group._device_types else None

    def _live_backends(self) -> list[object]:
        from torch.distributed.distributed_c10d import _world

        return list(filter(None, map(self.backend_of, _world.pg_map)))

    @property
    def devices_are_fixed(self) -> bool:
        """Whether anything has asked about the devices yet."""
        return bool(self.core.pgsim_host_exists())

    @property
    def devices_are_idle(self) -> bool:
        return not self.devices_are_fixed or bool(self.core.pgsim_devices_are_idle())

    @property
    def subclasses_nccl2(self) -> bool:
        subclass = getattr(self.extension, "Backend", None)
        return subclass is not None and subclass.__name__.endswith("NCCL2")

    def make_backend(
        self,
        store: object,
        rank: int,
        size: int,
        options: object,
        *,
        hands_on: bool,
        blocking_wait: bool | None = None,
    ) -> Any:
        """The C++ subclass. A `hands_on` one spares the process when torch would end it."""
        if not hasattr(self.extension, "Backend"):
            raise PgsimError(
                'SimulatedProcessGroup and the backend "pgsim" cannot subclass this torch\'s '
                'process group. Fix: use "nccl" under `pgsim run`, or '
                f"{self.vendor.get_tested_wheels}"
            )
        protect_heartbeats(self.extension)
        backend = self.extension.Backend(
            store, rank, size, options, blocking_wait=blocking_wait, survives_termination=hands_on
        )
        self._backends.add(backend)
        if hands_on:
            communicators.hands_on.add(backend)
        return backend

    def _release_for_exit(self) -> None:
        """torch destroys no backend at exit, and then waits for the device, which ours may hold."""
        self.extension.release_all_dump_stalls()
        for backend in list(self._backends):
            backend.reset_timeout()
            if backend in communicators.hands_on:
                backend.abort()

    def _load_torch_parts(self) -> None:
        try:
            self.extension = self._load_extension()
            if self.simulates_devices:
                ctypes.CDLL(str(self.libraries.operators))
        except (ImportError, OSError) as error:
            torch = find_torch(self.vendor.device)
            fix = (
                torch.vendor.get_tested_wheels
                if torch.warning
                else f"delete {self.libraries.torch_folder}"
            )
            raise PgsimError(
                f"the simulator does not load into torch {torch.version}: {error}. Fix: {fix}"
            ) from None

    def _load_extension(self) -> Extension:
        spec = importlib.util.spec_from_file_location("pgsim_torch", self.libraries.extension)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return cast(Extension, module)

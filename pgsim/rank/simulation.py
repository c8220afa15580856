"""Loads the stand-in libraries and the extension into this process."""

import atexit
import ctypes
import importlib.util
import sys
import weakref
from typing import Any, cast

from pgsim.errors import PgsimError
from pgsim.native.extension import Extension, SimulatedBackend
from pgsim.native.libraries import Libraries

# c10::cuda::device_count(), which keeps its first answer.
_TORCH_DEVICE_COUNT = b"_ZN3c104cuda12device_countEv"


class Simulation:
    """Made before torch is imported, if possible, and completed after."""

    current: "Simulation | None" = None
    extension: Extension

    def __init__(self, libraries: Libraries, *, simulates_devices: bool = True) -> None:
        self.libraries = libraries
        self.simulates_devices = simulates_devices
        self._torch_came_first = "torch._C" in sys.modules
        self._is_hands_on: weakref.WeakKeyDictionary[SimulatedBackend, bool]
        self._is_hands_on = weakref.WeakKeyDictionary()
        self._core = ctypes.CDLL(str(libraries.core))
        if simulates_devices:
            # Being global and first makes the loader prefer it to the vendor's libraries.
            self._cuda = ctypes.CDLL(str(libraries.cuda), ctypes.RTLD_GLOBAL)
            ctypes.CDLL(str(libraries.nvml))

    def complete(self) -> None:
        import torch

        from pgsim.backend import register_backend
        from pgsim.rank import operators

        self.extension = self._load_extension()
        if self.simulates_devices:
            ctypes.CDLL(str(self.libraries.operators))
            if self._torch_came_first:
                self._take_over_from_vendor()
                torch.ops.pgsim.start_missed_autograd_threads()
            operators.install(self.extension)
        self.extension.install_triggers(
            lambda: [
                group._get_backend(torch.device("cuda"))
                for group in torch.distributed.distributed_c10d._world.pg_map
                if torch.device("cuda") in group._device_types
            ]
        )
        atexit.register(self._release_for_exit)
        Simulation.current = self
        register_backend()

    @property
    def devices_are_fixed(self) -> bool:
        """Whether anything has asked about the devices yet."""
        return bool(self._core.pgsim_host_exists())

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
        backend = self.extension.SimulatedProcessGroupNCCL(
            store, rank, size, options, blocking_wait=blocking_wait, survives_termination=hands_on
        )
        self._is_hands_on[backend] = hands_on
        return backend

    def _release_for_exit(self) -> None:
        """torch destroys no backend at exit, and then waits for the device, which ours may hold."""
        self.extension.release_all_dump_stalls()
        for backend, hands_on in list(self._is_hands_on.items()):
            backend.reset_timeout()
            if hands_on:
                backend.abort()

    def _load_extension(self) -> Extension:
        spec = importlib.util.spec_from_file_location("pgsim_torch", self.libraries.extension)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return cast(Extension, module)

    def _take_over_from_vendor(self) -> None:
        calls = self._core.pgsim_rebind_library(bytes(self.libraries.cuda))
        counts = self._core.pgsim_rebind_function(
            _TORCH_DEVICE_COUNT, self._cuda.pgsim_device_count
        )
        if calls <= 0 or counts <= 0:
            raise PgsimError(
                "torch was imported first and cannot be switched to simulated devices. "
                "Fix: call pgsim.simulate_devices() before `import torch`"
            )

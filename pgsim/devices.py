"""Simulated devices for a process that `pgsim run` did not start."""

import importlib
import os
from pathlib import Path

from pgsim.errors import PgsimError
from pgsim.faults import values
from pgsim.faults.plan import parse_option
from pgsim.rank.simulation import Simulation

DEVICE_KINDS = ("cuda",)
# torch numbers devices with a signed byte.
MAX_DEVICES = 127


def device_settings(kind: object, count: object, memory: object) -> dict[str, str]:
    """The environment variables that give a process these devices."""
    parse_option("device", kind, values.one_of(DEVICE_KINDS))
    settings = {}
    if count is not None:
        settings["PGSIM_DEVICES"] = parse_option(
            "devices", count, values.whole_number(1, MAX_DEVICES)
        )
    if memory is not None:
        settings["PGSIM_DEVICE_MEMORY"] = parse_option("device memory", memory, values.byte_size)
    return {name: str(value) for name, value in settings.items()}


def simulate_devices(
    device: str = "cuda", count: int | None = None, *, memory: int | str | None = None
) -> None:
    """Gives this process `count` simulated devices (8 by default) of `memory` each ("8GiB").

    It works before or after `import torch`, as long as no real device has been used.
    """
    settings = device_settings(device, count, memory)
    defaults = {"PGSIM_DEVICES": "8", "PGSIM_DEVICE_MEMORY": str(8 << 30)}
    changes = any(os.environ.get(name, defaults[name]) != settings[name] for name in settings)
    running = _running_simulation()
    if _real_driver_is_loaded() or (running and not running.simulates_devices):
        raise PgsimError(
            "this process already uses the real CUDA driver. "
            "Fix: call pgsim.simulate_devices() before `import torch`"
        )
    if running and changes and running.devices_are_fixed:
        raise PgsimError(
            "the simulated devices are already in use, so their number and size cannot change. "
            "Fix: call pgsim.simulate_devices() before anything asks torch about CUDA"
        )
    os.environ.update(settings)
    if not running:
        _start(simulates_devices=True)


def ensure_simulation() -> Simulation:
    """The extension, on real devices if the machine has some and on simulated ones if not."""
    return _running_simulation() or _start(simulates_devices=not Path("/dev/nvidiactl").exists())


def _running_simulation() -> Simulation | None:
    if "PGSIM_JOB" in os.environ:
        importlib.import_module("torch")  # In a job, that starts it.
    return Simulation.current


def _start(*, simulates_devices: bool) -> Simulation:
    from pgsim.native.build import ensure_built

    if simulates_devices and _real_driver_is_loaded():
        raise PgsimError(
            "the CUDA driver is loaded, but the machine has no GPU. "
            "Fix: call pgsim.simulate_devices() before `import torch`"
        )
    simulation = Simulation(ensure_built(), simulates_devices=simulates_devices)
    simulation.complete()
    return simulation


def _real_driver_is_loaded() -> bool:
    """The real file is named after the driver's version; ours is libcuda.so.1 itself."""
    mapped = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return any("/libcuda.so." in line and not line.endswith("/libcuda.so.1") for line in mapped)

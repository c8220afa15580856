"""Simulated devices for a process that `pgsim run` did not start."""

import importlib
import os

from pgsim.base import values
from pgsim.base.errors import PgsimError, UsageError
from pgsim.base.values import parse_option
from pgsim.native.installation import choose_vendor, find_torch
from pgsim.rank import startup
from pgsim.rank.importing import collector_paused
from pgsim.rank.simulation import Simulation
from pgsim.vendors import ADVISED, VENDORS
from pgsim.vendors.simulated import DEFAULTS, DEVICE_COUNT, DEVICE_MEMORY
from pgsim.vendors.vendor import Vendor


def simulate_devices(
    device: str | None = None, count: int | None = None, *, memory: int | str | None = None
) -> None:
    """Gives this process `count` simulated devices (8 by default) of `memory` each ("8GiB").

    `device` is "cuda" or "npu", by default the one that the installed wheels are for. It works
    before or after `import torch`, as long as the vendor's real libraries have not been used.
    """
    vendor = choose_vendor(device)
    if not vendor.has_device:
        if device is None:
            find_torch(ADVISED.device)  # Says how to get a build that has devices.
        others = " or ".join(other.device for other in VENDORS if other.has_device)
        raise UsageError(
            f"device is {vendor.device!r}, which needs no simulating; expected {others}"
        )
    settings = _device_settings(vendor, count, memory)
    find_torch(vendor.device)
    changes = any(os.environ.get(name, str(DEFAULTS[name])) != settings[name] for name in settings)
    running = _running_simulation()
    if running and running.vendor != vendor:
        raise PgsimError(f"this job runs on {running.vendor.device}. Fix: --device {vendor.device}")
    if _real_driver_is_loaded() or (running and not running.simulates_devices):
        raise PgsimError(
            "this process already uses the vendor's real libraries. "
            "Fix: call pgsim.simulate_devices() before `import torch`"
        )
    if running and changes and running.devices_are_fixed:
        raise PgsimError(
            "the simulated devices are already in use, so their number and size cannot change. "
            "Fix: call pgsim.simulate_devices() before anything asks torch about them"
        )
    os.environ.update(settings)
    if not running:
        _start(simulates_devices=True)


def _device_settings(vendor: Vendor, count: object, memory: object) -> dict[str, str]:
    settings = {}
    if count is not None:
        most = vendor.max_devices
        settings[DEVICE_COUNT] = parse_option("devices", count, values.whole_number(1, most))
    if memory is not None:
        settings[DEVICE_MEMORY] = parse_option("device memory", memory, values.byte_size)
    return {name: str(value) for name, value in settings.items()}


def start_on_demand() -> None:
    """The entry point that torch calls when it first meets the backend "pgsim"."""
    ensure_simulation()


def ensure_simulation() -> Simulation:
    """The extension, on real devices if the machine has some and on simulated ones if not."""
    return _running_simulation() or _start(simulates_devices=not choose_vendor().is_present)


def _running_simulation() -> Simulation | None:
    if "PGSIM_JOB" in os.environ:
        importlib.import_module("torch")  # In a job, that starts it.
    return Simulation.current


def _start(*, simulates_devices: bool) -> Simulation:
    from pgsim.native.build import ensure_built

    if simulates_devices and _real_driver_is_loaded():
        raise PgsimError(
            "the vendor's libraries are loaded, but the machine has no device. "
            "Fix: call pgsim.simulate_devices() before `import torch`"
        )
    simulation = Simulation(
        ensure_built(), simulates_devices=simulates_devices, hardware=not simulates_devices
    )
    with collector_paused():
        startup.complete(simulation)
    return simulation


def _real_driver_is_loaded() -> bool:
    return Simulation.current is None and any(v.is_real_driver_loaded() for v in VENDORS)

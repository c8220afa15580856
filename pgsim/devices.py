"""Simulated devices for a process that `pgsim run` did not start."""

import importlib
import os
import sys
from pathlib import Path

from pgsim.errors import PgsimError, UsageError
from pgsim.faults import values
from pgsim.faults.plan import parse_option
from pgsim.native.installation import default_device, find_torch
from pgsim.rank.simulation import Simulation
from pgsim.rank.vendor import VENDORS, Vendor, vendor_of


def choose_vendor(device: object) -> Vendor:
    """By default, the one that the installed wheels are for."""
    if device is None:
        return vendor_of(default_device())
    return vendor_of(parse_option("device", device, values.one_of(v.device for v in VENDORS)))


def device_settings(vendor: Vendor, count: object, memory: object) -> dict[str, str]:
    """The environment variables that give a process these devices."""
    settings = {}
    if count is not None:
        settings["PGSIM_DEVICES"] = parse_option(
            "devices", count, values.whole_number(1, vendor.max_devices)
        )
    if memory is not None:
        settings["PGSIM_DEVICE_MEMORY"] = parse_option("device memory", memory, values.byte_size)
    return {name: str(value) for name, value in settings.items()}


def simulate_devices(
    device: str | None = None, count: int | None = None, *, memory: int | str | None = None
) -> None:
    """Gives this process `count` simulated devices (8 by default) of `memory` each ("8GiB").

    `device` is "cuda" or "npu", by default the one that the installed wheels are for. It works
    before or after `import torch`, as long as the vendor's real libraries have not been used.
    """
    vendor = choose_vendor(device)
    if vendor.device == "cpu":
        if device is None:
            find_torch("cuda")  # Says how to get a build that has devices.
        raise UsageError("device is 'cpu', which needs no simulating; expected cuda or npu")
    settings = device_settings(vendor, count, memory)
    find_torch(vendor.device)
    defaults = {"PGSIM_DEVICES": "8", "PGSIM_DEVICE_MEMORY": str(8 << 30)}
    changes = any(os.environ.get(name, defaults[name]) != settings[name] for name in settings)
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


def ensure_simulation() -> Simulation:
    """The extension, on real devices if the machine has some and on simulated ones if not."""
    return _running_simulation() or _start(simulates_devices=not choose_vendor(None).is_present)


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
    simulation.complete()
    return simulation


def _real_driver_is_loaded() -> bool:
    if "torch_npu._C" in sys.modules and Simulation.current is None:
        return True
    # The real file is named after the driver's version; ours is libcuda.so.1 itself.
    mapped = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return any("/libcuda.so." in line and not line.endswith("/libcuda.so.1") for line in mapped)

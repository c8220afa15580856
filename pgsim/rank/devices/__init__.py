"""What torch needs in order to run on each vendor's simulated or real device."""

import importlib

from pgsim.rank.devices.adapter import DeviceAdapter
from pgsim.rank.simulation import Simulation


def adapter_for(simulation: Simulation) -> DeviceAdapter:
    """It is in the module that is named after the device. The cpu needs none."""
    module = importlib.import_module(f"{__name__}.{simulation.vendor.device}")
    adapter: DeviceAdapter = module.Adapter(simulation)
    return adapter

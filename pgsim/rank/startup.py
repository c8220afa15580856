"""The part of a simulation's start that comes after torch's import. It knows no job."""

import sys

from pgsim.rank.simulation import Simulation


def complete(simulation: Simulation) -> None:
    simulation.load_torch()
    # These import torch, which must not come before the stand-ins.
    from pgsim.rank.backend import register_backend
    from pgsim.rank.devices import adapter_for
    from pgsim.rank.devices.compiler import compile_without_kernels
    from pgsim.rank.effects.device import install_effects

    if simulation.simulates_devices:
        adapter_for(simulation).simulate()
        compile_without_kernels()
    install_effects(simulation)
    Simulation.current = simulation
    register_backend(simulation)


def prepare_for_forks() -> None:
    """For a parent of many ranks."""
    from pgsim.rank.devices import adapter_for

    if Simulation.current and Simulation.current.simulates_devices:
        adapter_for(Simulation.current).load_lazy_libraries()
    # init_process_group would do this in each rank, and copy a page for each entry that it frees.
    if rules := sys.modules.get("torch._dynamo.trace_rules"):
        rules.clear_lru_cache()

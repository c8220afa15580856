"""The effects that act through torch's Python interface."""

import functools
import json
import os
from collections.abc import Callable

import torch

from pgsim.native.extension import Fields
from pgsim.rank.devices import adapter_for
from pgsim.rank.effects.host import bring_hosts_down
from pgsim.rank.effects.worker import strike_worker
from pgsim.rank.simulation import Simulation


def install_effects(simulation: Simulation) -> None:
    effects: dict[str, Callable[[Fields], None]] = {
        "oom": _run_out_of_memory,
        "device_error": functools.partial(_break_device, simulation),
        "uce": functools.partial(_break_device, simulation),
        "host_down": functools.partial(bring_hosts_down, simulation.extension),
        "power_loss": functools.partial(bring_hosts_down, simulation.extension),
    }
    for kind, effect in effects.items():
        simulation.extension.set_effect(kind, functools.partial(_apply, effect))
    simulation.extension.set_worker_effect(
        lambda fault, confirm: strike_worker(json.loads(fault), confirm)
    )


def _apply(effect: Callable[[Fields], None], fault: str) -> None:
    effect(json.loads(fault))


def _run_out_of_memory(_: Fields) -> None:
    device = torch.accelerator.current_accelerator()
    module = torch.get_device_module(device)
    capacity = module.get_device_properties(module.current_device()).total_memory
    torch.empty(capacity + 1, dtype=torch.uint8, device=device)


def _break_device(simulation: Simulation, fault: Fields) -> None:
    local_rank = os.environ.get("LOCAL_RANK", "")
    usual_device = int(local_rank) if local_rank.isdecimal() else 0
    adapter, code = adapter_for(simulation), fault.get("code", "uce")
    if simulation.hardware:
        adapter.break_real_device(usual_device)
        return
    victim = adapter.memory_damaged_by(code)
    if victim is None and code == "uce":
        simulation.extension.log_error(
            "a memory error found no live NPU memory to damage; give the fault a step or an op"
        )
        return
    simulation.extension.break_device(code, fault.get("for"), victim, usual_device)

"""The effects that act through torch's Python interface."""

import contextlib
import functools
import gc
import json
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from pgsim.native.extension import Extension, Fields
from pgsim.rank.placement import bring_hosts_down

if TYPE_CHECKING:
    from pgsim.rank.simulation import Simulation

Block = tuple[int, int]
"""An address and a size in bytes."""


def install_effects(simulation: "Simulation") -> None:
    effects: dict[str, Callable[[Fields], None]] = {
        "oom": _run_out_of_memory,
        "device_error": functools.partial(_break_device, simulation),
        "uce": functools.partial(_break_device, simulation),
        "host_down": functools.partial(bring_hosts_down, simulation.extension),
    }
    for kind, effect in effects.items():
        simulation.extension.set_effect(kind, functools.partial(_apply, effect))


def _apply(effect: Callable[[Fields], None], fault: str) -> None:
    effect(json.loads(fault))


def _run_out_of_memory(_: Fields) -> None:
    device = torch.accelerator.current_accelerator()
    module = torch.get_device_module(device)
    capacity = module.get_device_properties(module.current_device()).total_memory
    torch.empty(capacity + 1, dtype=torch.uint8, device=device)


def _break_device(simulation: "Simulation", fault: Fields) -> None:
    local_rank = os.environ.get("LOCAL_RANK", "")
    usual_device = int(local_rank) if local_rank.isdecimal() else 0
    if simulation.hardware:
        devices = range(torch.cuda.device_count())
        busiest = max(devices, key=lambda i: (torch.cuda.memory_reserved(i), i == usual_device))
        cell = torch.zeros(1, dtype=torch.long, device=f"cuda:{busiest}")
        cell.gather(0, cell + 1)
        return
    code, victim = fault.get("code", "uce"), None
    if simulation.vendor.device == "npu" and code in ("uce", "ecc"):
        victim = _largest(_parameters()) or _largest(_live_blocks())
        if victim is None and code == "uce":
            simulation.extension.log_error(
                "a memory error found no live NPU memory to damage; give the fault a step or an op"
            )
            return
    simulation.extension.break_device(code, fault.get("for"), victim, usual_device)


def _largest(blocks: Iterator[Block]) -> Block | None:
    return max((block for block in blocks if block[1]), key=lambda b: (b[1], -b[0]), default=None)


def _parameters() -> Iterator[Block]:
    for item in gc.get_objects():
        # type() and not isinstance(), which would wake lazy proxies.
        if type(item) is torch.nn.Parameter and item.device.type == "npu":
            yield item.untyped_storage().data_ptr(), item.untyped_storage().nbytes()


def _live_blocks() -> Iterator[Block]:
    npu = torch.get_device_module("npu")
    for segment in npu.memory_snapshot() if npu.is_initialized() else []:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                yield address, block["size"]
            address += block["size"]


def leaves_of(outputs: Any) -> list[Any]:
    """The nodes that will accumulate gradients: those of parameters, if there are any."""
    roots = (
        getattr(output, "grad_fn", None) or getattr(output, "node", None) for output in outputs
    )
    nodes: list[Any] = list(filter(None, roots))
    seen = set(nodes)
    for node in nodes:
        found = dict.fromkeys(n for n, _ in node.next_functions if n is not None and n not in seen)
        seen.update(found)
        nodes += found
    leaves = [node for node in nodes if hasattr(node, "variable") and node.variable.numel()]
    return [leaf for leaf in leaves if isinstance(leaf.variable, torch.nn.Parameter)] or leaves


@contextlib.contextmanager
def corrupt_a_gradient(extension: Extension, fault: Fields, leaves: list[Any]) -> Iterator[None]:
    """It happens before the gradient is accumulated, and so before anything reduces it."""
    corrupted = []

    def corrupt(gradients: tuple[torch.Tensor | None]) -> tuple[torch.Tensor] | None:
        if gradients[0] is None:
            return None
        wrong = gradients[0].clone()
        local = getattr(wrong, "_local_tensor", wrong)
        extension.corrupt(local._values() if local.is_sparse else local, fault)
        corrupted.append(True)
        return (wrong,)

    with leaves[fault["salt"] % len(leaves)].register_prehook(corrupt):
        yield
    if not corrupted:
        extension.log_error("corrupt chose a gradient that backward left out; try another seed")

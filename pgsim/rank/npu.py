"""Points torch_npu's operators at the simulated device, and finds memory for faults to damage."""

import gc
import importlib

import torch

from pgsim.rank.simulation import Simulation


def install(simulation: Simulation) -> None:
    torch.ops.pgsim.redirect_npu_operators()
    simulation.extension.install_device_faults(_find_victim)


def _find_victim() -> tuple[int, int, int] | None:
    """The device, address and size of the largest live parameter, or else of any live block."""
    # type() and not isinstance(), which would wake lazy proxies.
    parameters = (item for item in gc.get_objects() if type(item) is torch.nn.Parameter)
    storages = [weight.untyped_storage() for weight in parameters if weight.device.type == "npu"]
    live = [(storage.device.index, storage.data_ptr(), storage.nbytes()) for storage in storages]
    return max([place for place in live if place[2]] or _live_blocks(), key=_size, default=None)


def _size(place: tuple[int, int, int]) -> tuple[int, int]:
    return place[2], -place[1]


def _live_blocks() -> list[tuple[int, int, int]]:
    npu = importlib.import_module("torch_npu.npu")
    blocks = []
    for segment in npu.memory_snapshot() if npu.is_initialized() else []:
        address = segment["address"]
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                blocks.append((segment["device"], address, block["size"]))
            address += block["size"]
    return blocks

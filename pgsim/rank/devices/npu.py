"""torch_npu on a simulated or a real NPU."""

import gc
import importlib
from collections.abc import Iterator
from typing import Any

import torch

from pgsim.rank.devices.adapter import Block, DeviceAdapter
from pgsim.rank.devices.decompositions import batch_norm, decompose, recurrent


class Adapter(DeviceAdapter):
    def simulate(self) -> None:
        torch.ops.pgsim.redirect_npu_operators()
        decompose([*batch_norm.TABLE, *recurrent.TABLE], "npu", self.simulation.extension)

    def aborting_functions(self, group_class: Any) -> list[tuple[Any, str]]:
        stop = importlib.import_module("torch_npu._C"), "_npu_stopDevice"
        return [stop, (group_class, "abort"), (group_class, "abort_hccl_comm")]

    def memory_damaged_by(self, code: str) -> Block | None:
        if code not in ("uce", "ecc"):
            return None
        return _largest(_parameters()) or _largest(_live_blocks())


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

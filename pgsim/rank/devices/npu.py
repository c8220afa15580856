"""torch_npu on a simulated or a real NPU."""

import functools
import gc
import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pgsim.rank.devices.adapter import Block, DeviceAdapter
from pgsim.rank.devices.decompositions import batch_norm, decompose, npu_fused, recurrent

# Its registrations last as long as it does.
_library = torch.library.Library("npu", "IMPL")  # type: ignore[no-untyped-call]


class Adapter(DeviceAdapter):
    def simulate(self) -> None:
        torch.ops.pgsim.redirect_npu_operators()
        decompose([*batch_norm.TABLE, *recurrent.TABLE], "npu", self.simulation.extension)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns when a kernel is replaced.
            for name, function in npu_fused.TABLE.items():
                for key in ("AutogradPrivateUse1", "PrivateUse1"):
                    _library.impl(name, functools.partial(self._run_fused, function), key)  # type: ignore[no-untyped-call]

    def _run_fused(
        self, function: Callable[..., object], *args: object, **kwargs: object
    ) -> object:
        try:
            with torch.autocast("npu", enabled=False):
                return function(*args, **kwargs)
        except npu_fused.NotSimulatedError as form:
            self.simulation.extension.log_unsimulated(str(form))
            raise NotImplementedError(f"pgsim does not simulate {form}") from None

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

"""What differs between the vendors, as far as Python sees it."""

import importlib
import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Vendor:
    device: str
    backend: str
    modules: tuple[str, ...]
    group_class: tuple[str, str]
    """The module and the name of the stock process group."""
    group_name_option: str
    dump_file_variables: tuple[str, ...]
    device_files: tuple[str, ...]
    """One of them exists on a machine that has the real thing."""
    max_devices: int

    @property
    def is_present(self) -> bool:
        return any(map(os.path.exists, self.device_files))

    def group_options(self, given: Any = None) -> Any:
        module, name = self.group_class
        options = getattr(importlib.import_module(module), name).Options
        return given if isinstance(given, options) else options()


VENDORS = (
    Vendor(
        device="cuda",
        backend="nccl",
        modules=("torch",),
        group_class=("torch.distributed", "ProcessGroupNCCL"),
        group_name_option="group_name",
        dump_file_variables=("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"),
        device_files=("/dev/nvidiactl", "/dev/dxg"),
        max_devices=127,  # torch numbers devices with a signed byte.
    ),
    Vendor(
        device="npu",
        backend="hccl",
        modules=("torch", "torch_npu"),
        group_class=("torch_npu._C._distributed_c10d", "ProcessGroupHCCL"),
        group_name_option="group_id",
        dump_file_variables=("TORCH_HCCL_DEBUG_INFO_TEMP_FILE",),
        device_files=("/dev/davinci_manager",),
        max_devices=32,
    ),
    Vendor(
        device="cpu",
        backend="gloo",
        modules=("torch",),
        group_class=("torch.distributed", "ProcessGroupGloo"),
        group_name_option="group_name",
        dump_file_variables=("TORCH_FR_DUMP_TEMP_FILE",),
        device_files=("/dev",),
        max_devices=1024,
    ),
)


def vendor_of(name: str) -> Vendor:
    """By the name of its device or of its backend."""
    return next(vendor for vendor in VENDORS if name in (vendor.device, vendor.backend))

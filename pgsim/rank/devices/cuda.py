"""torch on a simulated or a real GPU."""

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

from pgsim.base.errors import PgsimError
from pgsim.native.extension import Extension
from pgsim.rank.devices.adapter import DeviceAdapter
from pgsim.rank.devices.decompositions import decompose
from pgsim.rank.devices.flash_attention import keep_to_built_in_flash_attention
from pgsim.rank.devices.triton_kernels import interpret_in_place
from pgsim.rank.importing import once_imported
from pgsim.rank.simulation import Simulation
from pgsim.vendors.simulated import is_full_size

# c10::cuda::device_count(), which keeps its first answer.
_TORCH_DEVICE_COUNT = b"_ZN3c104cuda12device_countEv"
_GRAPH_ANNOTATIONS = "torch.cuda._graph_annotations"


class Adapter(DeviceAdapter):
    home_of_group_class = "torch.distributed.distributed_c10d"

    def simulate(self) -> None:
        if self.simulation.torch_came_first:
            _take_over_from_vendor(self.simulation)
        torch.ops.pgsim.set_device_checked_operators(_device_checked_operators())
        decompose(torch.ops.pgsim.redirect_cuda_operators(), "cuda", self.simulation.extension)
        # These choose kernels that have no CPU twin. Without them torch takes its portable paths.
        torch.backends.cudnn.enabled = False
        torch.backends.cuda.enable_cudnn_sdp(False)
        # The portable attention keeps every score, and would take far more memory than a GPU's.
        torch.backends.cuda.enable_flash_sdp(is_full_size())
        torch.backends.cuda.enable_mem_efficient_sdp(is_full_size())
        torch.backends.mha.set_fastpath_enabled(False)
        keep_to_built_in_flash_attention()
        # Triton then runs hand-written kernels in its own interpreter, on the host.
        os.environ.setdefault("TRITON_INTERPRET", "1")
        interpret_in_place()
        _report_missing_nvml_calls(self.simulation.extension)
        once_imported(_GRAPH_ANNOTATIONS, _leave_graphs_unannotated)
        # The one kernel that Python launches with no operator. Tests use it to keep a stream busy.
        torch._C._cuda_sleep = torch.ops.pgsim.sleep

    def load_lazy_libraries(self) -> None:
        # Attention asks for this even with cuDNN off, which costs each rank 0.1 s and 6 MiB.
        if torch.backends.cudnn.is_available():  # type: ignore[no-untyped-call]
            torch._C._cudnn.getVersionInt()

    def break_real_device(self, usual_device: int) -> None:
        devices = range(torch.cuda.device_count())
        busiest = max(devices, key=lambda i: (torch.cuda.memory_reserved(i), i == usual_device))
        cell = torch.zeros(1, dtype=torch.long, device=f"cuda:{busiest}")
        cell.gather(0, cell + 1)


def _leave_graphs_unannotated() -> None:
    """The labels are only for a profiler, and torch asks through a runtime that needs a driver."""
    vars(sys.modules[_GRAPH_ANNOTATIONS])["_HAS_CUDA_BINDINGS"] = False


def _report_missing_nvml_calls(extension: Extension) -> None:
    """No header lists them, so they have no refusals. pynvml looks each up when it needs it."""
    look_up = ctypes.CDLL.__getitem__

    def look_up_or_report(library: ctypes.CDLL, name: str) -> Any:
        try:
            return look_up(library, name)
        except AttributeError:
            if "libnvidia-ml" in str(library._name) and re.match("nvml[A-Z]", str(name)):
                extension.log_unsimulated(name)
            raise

    ctypes.CDLL.__getitem__ = look_up_or_report  # type: ignore[method-assign]


def _device_checked_operators() -> list[str]:
    """By the list that torch's wrappers were generated from. A YAML parser would take seconds."""
    listing = (
        Path(torch.__file__).parents[1] / "torchgen/packaged/ATen/native/native_functions.yaml"
    )
    entries = listing.read_text(encoding="utf-8").split("\n- func: ")[1:]
    unchecked = re.compile(r"^  device_check: NoCheck", re.MULTILINE)
    return [f"aten::{entry.partition('(')[0]}" for entry in entries if not unchecked.search(entry)]


def _take_over_from_vendor(simulation: Simulation) -> None:
    stand_in = simulation.libraries.stand_ins[0]
    calls = simulation.core.pgsim_rebind_library(bytes(stand_in))
    counts = simulation.core.pgsim_rebind_function(
        _TORCH_DEVICE_COUNT, ctypes.CDLL(str(stand_in)).pgsim_device_count
    )
    if calls <= 0 or counts <= 0:
        raise PgsimError(
            "torch was imported first and cannot be switched to simulated devices. "
            "Fix: call pgsim.simulate_devices() before `import torch`"
        )
    torch.ops.pgsim.start_missed_autograd_threads()

"""Points torch's CUDA operators at the simulated device."""

import ctypes
import os
import warnings
from collections.abc import Callable

import torch

from pgsim.errors import PgsimError
from pgsim.native.extension import Extension
from pgsim.rank.simulation import Simulation

# c10::cuda::device_count(), which keeps its first answer.
_TORCH_DEVICE_COUNT = b"_ZN3c104cuda12device_countEv"

# Its registrations last as long as it does.
_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def install(simulation: Simulation) -> None:
    if simulation.torch_came_first:
        _take_over_from_vendor(simulation)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns when a kernel is replaced.
        for name in torch.ops.pgsim.redirect_cuda_operators():
            _library.impl(name, _decomposed(name, simulation.extension), "CUDA")  # type: ignore[no-untyped-call]
    # These choose kernels that have no CPU twin. Without them torch takes its portable paths.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.mha.set_fastpath_enabled(False)
    # Triton then runs hand-written kernels in its own interpreter, on the host.
    os.environ.setdefault("TRITON_INTERPRET", "1")
    # The one kernel that Python launches with no operator. Tests use it to keep a stream busy.
    torch._C._cuda_sleep = torch.ops.pgsim.sleep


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


def _decomposed(name: str, extension: Extension) -> Callable[..., object]:
    """A kernel for an operator with no CPU kernel: ours or torch's decomposition, or an error."""

    def kernel(*args: object, **kwargs: object) -> object:
        from torch._decomp import decomposition_table

        from pgsim.rank.decompositions import TABLE

        if name in TABLE:
            with torch.autocast("cuda", enabled=False):
                return TABLE[name](*args, **kwargs)
        packet, _, overload = name.removeprefix("aten::").partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if operator not in decomposition_table:
            extension.log_unsimulated(name)
            raise NotImplementedError(f"pgsim does not simulate {name}: it has no CPU kernel")
        return decomposition_table[operator](*args, **kwargs)

    return kernel

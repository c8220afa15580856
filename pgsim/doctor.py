"""`pgsim doctor`: checks each thing that pgsim needs, and says how to get what is missing."""

import platform
import subprocess
import sys
from collections.abc import Callable

import pgsim
from pgsim.errors import PgsimError
from pgsim.native import build, toolchain
from pgsim.native.installation import TESTED_TORCH, find_torch, find_vendor_headers, get_cuda_torch

_SMOKE_TEST = """
import pgsim
group = pgsim.SimulatedProcessGroup()
import torch
x = torch.ones(3, device=torch.accelerator.current_accelerator())
group.allreduce([x]).wait()
assert (x + 1).tolist() == [2.0, 2.0, 2.0]
"""


def _system() -> str:
    found = f"{platform.system()} on {platform.machine()}"
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise PgsimError(
            f"this is {found}. Fix: use Linux on x86_64 or aarch64, in a VM if need be"
        )
    return f"{found}, Python {platform.python_version()}, pgsim {pgsim.__version__}"


def _torch() -> str:
    torch = find_torch()
    partner = f" with torch_npu {torch.npu_version}" * (torch.device == "npu")
    warning = f" (untested: pgsim is tested with {TESTED_TORCH[torch.device]})" * (
        not torch.is_tested
    )
    if torch.device == "cpu":
        warning += f". It is not a CUDA build, so faults go into Gloo. For NCCL: {get_cuda_torch()}"
    return f"{torch.version}{partner}, so the device is {torch.device}{warning}"


def _simulator() -> str:
    libraries = build.locate(find_torch(), toolchain.find_compiler())
    if not build.is_built(libraries):
        return "not built yet; the first run or `pgsim build` does that"
    try:
        subprocess.run(
            [sys.executable, "-c", _SMOKE_TEST],
            capture_output=True,
            text=True,
            timeout=120,
            check=True,
        )
    except subprocess.SubprocessError as error:
        reason = str(getattr(error, "stderr", None) or error).strip().splitlines()[-1]
        raise PgsimError(
            f"a test collective failed: {reason}. Fix: delete {libraries.torch_folder}"
        ) from None
    return f"built in {libraries.torch_folder}, and a test collective works"


_CHECKS: dict[str, Callable[[], object]] = {
    "system": _system,
    "torch": _torch,
    "vendor headers": lambda: next(iter(find_vendor_headers(find_torch()).values()), "none needed"),
    "Python headers": lambda: toolchain.find_python_header().parent,
    "compiler": lambda: toolchain.find_compiler().version,
    "cmake": lambda: toolchain.find_tool("cmake"),
    "ninja": lambda: toolchain.find_tool("ninja"),
    "simulator": _simulator,
}


def run_doctor() -> bool:
    """Returns whether all is well."""
    problems: set[str] = set()
    for name, check in _CHECKS.items():
        try:
            verdict, detail = "ok", check()
        except PgsimError as error:
            seen = str(error) in problems
            verdict, detail = ("-", "needs the fix above") if seen else ("PROBLEM", error)
            problems.add(str(error))
        print(f"{verdict:8} {name:15} {detail}", flush=True)
    return not problems

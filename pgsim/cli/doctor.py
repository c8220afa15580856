"""`pgsim doctor`: checks each thing that pgsim needs, and says how to get what is missing."""

import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.base.system_calls import memfd_create
from pgsim.base.version import __version__
from pgsim.native import build, toolchain
from pgsim.native.installation import find_torch, find_vendor_headers
from pgsim.native.symbols import compare_symbols
from pgsim.vendors import ADVISED

_SMOKE_TEST = """
import pgsim.devices
pgsim.devices.ensure_simulation()
import torch, torch.distributed as dist
x = torch.ones(3, device=torch.accelerator.current_accelerator())
backend = dist.get_default_backend_for_device(x.device)
dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(x)
assert (x + 1).tolist() == [2.0, 2.0, 2.0]
dist.destroy_process_group()
"""


def _system() -> str:
    found = f"{platform.system()} on {platform.machine()}"
    if platform.system() != "Linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise PgsimError(
            f"this is {found}. Fix: use Linux on x86_64 or aarch64, in a VM if need be"
        )
    return f"{found}, Python {platform.python_version()}, pgsim {__version__}"


def _torch() -> str:
    torch = find_torch()
    partner = f" with {torch.vendor.plugin} {torch.plugin.version}" if torch.plugin else ""
    warning = f". Warning: {torch.warning}" if torch.warning else ""
    if not torch.vendor.has_device:
        fix = ADVISED.get_tested_wheels
        warning += f". It is not a CUDA build, so faults go into Gloo. For NCCL: {fix}"
    return f"{torch.version}{partner}, so the device is {torch.device}{warning}"


def _symbols() -> str:
    torch = find_torch()
    libraries = build.locate(torch, toolchain.find_compiler())
    if not libraries.stand_ins:
        return "none needed"
    if not build.is_built(libraries):
        return "compared once the simulator is built"
    imports = compare_symbols(torch, libraries)
    if imports.missing:
        raise PgsimError(
            f"the wheels import {', '.join(imports.missing)}, which pgsim lacks, so a job that "
            f"calls one may crash. Fix: {torch.vendor.get_tested_wheels}"
        )
    total = len(imports.simulated) + len(imports.refused)
    return (
        f"the wheels import {total} of the vendor's functions: "
        f"{len(imports.simulated)} are simulated, and {len(imports.refused)} fail by name"
    )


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


def _clock() -> str:
    """Makes the looks that csrc/conductor makes at a process of a job."""
    command = [sys.executable, "-I", "-S", "-c", "print(flush=True); open(0).read()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        child.stdout.readline()
        folder = f"/proc/{child.pid}"
        try:
            for name in (f"task/{child.pid}/syscall", "fdinfo/0"):
                Path(folder, name).read_bytes()
            os.readlink(f"{folder}/fd/0")
            os.close(memfd_create("pgsim-doctor"))
        except OSError as error:
            raise PgsimError(
                f"idle time cannot be skipped, as {error.filename or 'memfd_create'} gives "
                f"'{error.strerror}'. Fix: use a real Linux kernel with kernel.yama.ptrace_scope "
                "at 0 or 1, or run jobs with --clock real"
            ) from None
    return "/proc shows what a job's threads wait for, so idle time can be skipped"


_CHECKS: dict[str, Callable[[], object]] = {
    "system": _system,
    "clock": _clock,
    "torch": _torch,
    "vendor headers": lambda: next(iter(find_vendor_headers(find_torch()).values()), "none needed"),
    "Python headers": lambda: toolchain.find_python_header().parent,
    "compiler": lambda: toolchain.find_compiler().version,
    "cmake": lambda: toolchain.find_tool("cmake"),
    "ninja": lambda: toolchain.find_tool("ninja"),
    "symbols": _symbols,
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

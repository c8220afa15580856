"""Finds the installed torch and the vendors' headers, without importing torch.

Run as a module, it prints their folders as JSON for CMake.
"""

import importlib.util
import json
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from pgsim.errors import PgsimError

TESTED_TORCH = "2.14.1"


def pip_install(*requirements: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


@dataclass(frozen=True)
class Torch:
    folder: Path
    version: str
    git_version: str
    cuda: str

    @property
    def is_tested(self) -> bool:
        return self.version.split(".")[:2] == TESTED_TORCH.split(".")[:2]


def find_torch() -> Torch:
    spec = importlib.util.find_spec("torch")
    fix = pip_install(f"torch=={TESTED_TORCH}")
    if spec is None or spec.origin is None:
        raise PgsimError(f"torch is not installed. Fix: {fix}")
    return read_torch(Path(spec.origin).parent)


def read_torch(folder: Path) -> Torch:
    text = (folder / "version.py").read_text()
    facts = dict(re.findall(r"""^(\w+)[^=\n]*= *['"](.*)['"]""", text, re.MULTILINE))
    if "cuda" not in facts:
        fix = pip_install("--force-reinstall", f"torch=={TESTED_TORCH}")
        raise PgsimError(
            f"torch {facts['__version__']} is not a CUDA build, so it has no ProcessGroupNCCL. "
            f"The CUDA build needs no GPU. Fix: {fix}"
        )
    return Torch(folder, facts["__version__"], facts.get("git_version", ""), facts["cuda"])


def find_vendor_headers(torch: Torch) -> dict[str, Path]:
    """The include folder of each wheel, by the name that CMake knows it by."""
    major = torch.cuda.partition(".")[0]
    if int(major) < 13:
        raise PgsimError(
            f"torch {torch.version} is built for CUDA {torch.cuda}, and pgsim needs CUDA 13. "
            f"Fix: {pip_install('--force-reinstall', f'torch=={TESTED_TORCH}')}"
        )
    cuda, pinned = f"nvidia/cu{major}/include", f"=={torch.cuda}.*"
    wheels = {
        "cuda_include": (cuda, "cuda_runtime_api.h", f"nvidia-cuda-runtime{pinned}"),
        "crt_include": (cuda, "crt/host_defines.h", f"nvidia-cuda-crt{pinned}"),
        "cccl_include": (cuda, "cccl/cuda/version", f"nvidia-cuda-cccl{pinned}"),
        "nccl_include": ("nvidia/nccl/include", "nccl.h", f"nvidia-nccl-cu{major}"),
    }
    found, missing = {}, {}
    for name, (folder, header, requirement) in wheels.items():
        # An environment may inherit torch from another and add only the wheels that it lacks.
        places = (Path(site, folder).absolute() for site in [str(torch.folder.parent), *sys.path])
        if place := next((place for place in places if (place / header).exists()), None):
            found[name] = place
        else:
            missing[header] = requirement
    if missing:
        fix = pip_install(*missing.values())
        raise PgsimError(f"CUDA headers are missing ({', '.join(missing)}). Fix: {fix}")
    return found


def describe_for_cmake(torch: Torch) -> str:
    return json.dumps({"torch": torch.folder, **find_vendor_headers(torch)}, default=str)


if __name__ == "__main__":
    try:
        print(describe_for_cmake(find_torch()))
    except PgsimError as error:
        sys.exit(str(error))

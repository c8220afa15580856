"""Finds the installed torch and the vendors' headers, without importing torch.

Run as a module, it prints their folders as JSON for CMake.
"""

import importlib.util
import json
import os
import re
import shlex
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from pgsim.errors import PgsimError

TESTED_TORCH = {"cuda": "2.14.1", "npu": "2.13.0", "cpu": "2.13.0"}
NEWEST_TESTED_TORCH = "2.16.0"
_TESTED_RELEASES = {
    "cuda": ["2.14", "2.15", "2.16"],
    "npu": ["2.13"],
    "cpu": ["2.13", "2.14"],
}
CPU_WHEELS = "https://download.pytorch.org/whl/cpu"
# Read at import, as a first read from two threads at once can give None.
_PYTHON_ABI = sysconfig.get_config_var("SOABI")


def pip_install(*requirements: str) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


@dataclass(frozen=True)
class Torch:
    """An installation that pgsim can simulate a device for."""

    folder: Path
    version: str
    git_version: str
    cuda: str
    npu_folder: Path | None = None
    npu_version: str | None = None

    @property
    def device(self) -> str:
        return "npu" if self.npu_folder else "cuda" if self.cuda else "cpu"

    @property
    def is_tested(self) -> bool:
        return ".".join(self.version.split(".")[:2]) in _TESTED_RELEASES[self.device]

    @property
    def warning(self) -> str | None:
        if self.is_tested:
            return None
        tested = ", ".join(_TESTED_RELEASES[self.device])
        return f"torch {self.version} is untested; on {self.device}, pgsim is tested with {tested}"

    @property
    def get_tested_version(self) -> str:
        """A command."""
        return {"cuda": get_cuda_torch, "npu": _get_npu_torch, "cpu": _get_cpu_torch}[self.device]()

    @property
    def identity(self) -> list[str | None]:
        """What a build depends on."""
        return [self.version, self.git_version, self.npu_version, _PYTHON_ABI]


def default_device() -> str:
    """The one that the installed wheels support."""
    folder = _package_folder("torch")
    if _package_folder("torch_npu"):
        return "npu"
    return "cpu" if folder and not _version_facts(folder).get("cuda") else "cuda"


def find_torch(device: str | None = None) -> Torch:
    device = device or default_device()
    folder, npu_folder = _package_folder("torch"), _package_folder("torch_npu")
    if device == "npu" and npu_folder is None:
        raise PgsimError(
            f"torch_npu is not installed. Fix, in an environment of its own: {_get_npu_torch()}"
        )
    if device == "cuda" and npu_folder is not None:
        raise PgsimError(
            "torch_npu is installed here, and it refuses the CUDA build of torch. "
            "Fix: simulate CUDA in an environment of its own"
        )
    if folder is None:
        raise PgsimError(f"torch is not installed. Fix: {get_cuda_torch()}")
    if device == "cpu":
        facts = _version_facts(folder)
        return Torch(folder, facts["__version__"], facts.get("git_version", ""), cuda="")
    return read_torch(folder, npu_folder)


def read_torch(folder: Path, npu_folder: Path | None = None) -> Torch:
    facts = _version_facts(folder)
    version, cuda = facts["__version__"], facts.get("cuda", "")
    if npu_folder is not None and cuda:
        raise PgsimError(
            f"torch {version} is a CUDA build, which is what pip picks by default on Linux, and "
            f"torch_npu refuses to load beside one. Fix: {_get_cpu_torch(version)}"
        )
    if npu_folder is None and not cuda:
        raise PgsimError(
            f"torch {version} is not a CUDA build, so it has no ProcessGroupNCCL. "
            f"The CUDA build needs no GPU. Fix: {get_cuda_torch()}"
        )
    npu_version = None if npu_folder is None else _version_facts(npu_folder)["__version__"]
    return Torch(folder, version, facts.get("git_version", ""), cuda, npu_folder, npu_version)


def _package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return None if spec is None or spec.origin is None else Path(spec.origin).parent


def _version_facts(folder: Path) -> dict[str, str]:
    text = (folder / "version.py").read_text()
    return dict(re.findall(r"""^(\w+)[^=\n]*= *['"](.*)['"]""", text, re.MULTILINE))


def get_cuda_torch() -> str:
    return pip_install("--force-reinstall", f"torch=={TESTED_TORCH['cuda']}")


def _get_cpu_torch(version: str = TESTED_TORCH["npu"]) -> str:
    return pip_install(f"torch=={version.partition('+')[0]}+cpu", "--index-url", CPU_WHEELS)


def _get_npu_torch() -> str:
    return f"{_get_cpu_torch()} && {pip_install('torch-npu==' + TESTED_TORCH['npu'])}"


def _header_wheels(torch: Torch) -> dict[str, tuple[str, str, str]]:
    """Each has a folder, a header in it and a requirement for pip."""
    major = torch.cuda.partition(".")[0]
    cuda, pinned = f"nvidia/cu{major}/include", f"=={torch.cuda}.*"
    return {
        "cuda_include": (cuda, "cuda_runtime_api.h", f"nvidia-cuda-runtime{pinned}"),
        "crt_include": (cuda, "crt/host_defines.h", f"nvidia-cuda-crt{pinned}"),
        "cccl_include": (cuda, "cccl/cuda/version", f"nvidia-cuda-cccl{pinned}"),
        "nccl_include": ("nvidia/nccl/include", "nccl.h", f"nvidia-nccl-cu{major}"),
    }


def find_vendor_headers(torch: Torch) -> dict[str, Path]:
    """The folder of each wheel's headers, by the name that CMake knows it by."""
    if torch.device != "cuda":
        return {"torch_npu": torch.npu_folder} if torch.npu_folder else {}
    if int(torch.cuda.partition(".")[0]) < 13:
        raise PgsimError(
            f"torch {torch.version} is built for CUDA {torch.cuda}, and pgsim needs CUDA 13. "
            f"Fix: {get_cuda_torch()}"
        )
    found, missing = {}, {}
    for name, (folder, header, requirement) in _header_wheels(torch).items():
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


def header_versions(torch: Torch) -> list[bytes]:
    """What changes when a wheel of headers does, as it can while torch stays the same."""
    if torch.device != "cuda":
        return []
    versions = []
    folders = find_vendor_headers(torch)
    for name, (folder, header, requirement) in _header_wheels(torch).items():
        site = folders[name].parents[folder.count("/")]
        wheel = requirement.partition("=")[0].replace("-", "_")
        versions += [os.fsencode(info.name) for info in sorted(site.glob(f"{wheel}-*.dist-info"))]
        versions.append((folders[name] / header).read_bytes())
    return versions


def describe_for_cmake(torch: Torch) -> str:
    return json.dumps(
        {"device": torch.device, "torch": torch.folder, **find_vendor_headers(torch)}, default=str
    )


if __name__ == "__main__":
    try:
        print(describe_for_cmake(find_torch()))
    except PgsimError as error:
        sys.exit(str(error))

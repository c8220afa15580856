"""Where the built libraries are."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Libraries:
    core_folder: Path
    """The parts that need no torch, which a wheel brings with it."""
    torch_folder: Path

    @property
    def core(self) -> Path:
        return self.core_folder / "libpgsim_core.so"

    @property
    def preload(self) -> Path:
        return self.core_folder / "libpgsim_preload.so"

    @property
    def cuda(self) -> Path:
        return self.torch_folder / "libcuda.so.1"

    @property
    def nvml(self) -> Path:
        return self.torch_folder / "libnvidia-ml.so.1"

    @property
    def operators(self) -> Path:
        return self.torch_folder / "libpgsim_cuda_operators.so"

    @property
    def extension(self) -> Path:
        return self.torch_folder / "pgsim_torch.so"

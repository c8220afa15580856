"""Where the built libraries are."""

from dataclasses import dataclass
from pathlib import Path

from pgsim.vendors import vendor_of


@dataclass(frozen=True)
class Libraries:
    device: str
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
    def conductor(self) -> Path:
        return self.core_folder / "libpgsim_conductor.so"

    @property
    def stand_ins(self) -> list[Path]:
        """In the order of loading, under the names of the vendor's own libraries."""
        return [self.torch_folder / name for name in vendor_of(self.device).stand_ins]

    @property
    def operators(self) -> Path:
        return self.torch_folder / "libpgsim_operators.so"

    @property
    def all(self) -> list[Path]:
        simulator = [*self.stand_ins, self.operators] if self.stand_ins else []
        return [self.core, self.preload, self.conductor, self.extension, *simulator]

    @property
    def extension(self) -> Path:
        return self.torch_folder / "pgsim_torch.so"

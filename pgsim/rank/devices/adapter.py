"""What shared code asks of a vendor inside a job. Each vendor's module has a subclass."""

import abc
from typing import Any

from pgsim.rank.simulation import Simulation

Block = tuple[int, int]
"""An address and a size in bytes."""


class DeviceAdapter(abc.ABC):
    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation

    @abc.abstractmethod
    def simulate(self) -> None:
        """Points torch's operators at the simulated device."""

    def load_lazy_libraries(self) -> None:  # noqa: B027
        """Those that torch would load at an operator's first use, so that forks can share them."""

    @property
    def home_of_group_class(self) -> str:
        """The module in which the class is looked up when a group is made."""
        return self.simulation.vendor.group_class[0]

    def aborting_functions(self, group_class: Any) -> list[tuple[Any, str]]:
        """The owner and name of each through which an abort passes unseen by the extension."""
        return []

    def memory_damaged_by(self, code: str) -> Block | None:
        """None if that error of the device leaves its memory as it is, or it has none in use."""
        return None

    def break_real_device(self, usual_device: int) -> None:
        """The catalogue refuses a device error on hardware that has no way to cause one."""
        raise NotImplementedError

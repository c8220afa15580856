"""The ways to make a simulated group fail."""

import contextlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from pgsim.errors import PgsimError, UsageError
from pgsim.faults.spec import FaultInput, parse_fault
from pgsim.faults.values import shown
from pgsim.native.extension import Extension, SimulatedBackend
from pgsim.rank.simulation import Simulation


@dataclass(frozen=True)
class InjectedFault:
    spec: str
    _extension: Extension
    _handle: int | None

    @property
    def fired(self) -> bool:
        """Whether it has fired in this process."""
        return self._handle is not None and self._extension.has_fired(self._handle)


class Switches:
    """Each `simulate_` switch holds until it is reset."""

    def __init__(
        self, simulation: Simulation, subclass: SimulatedBackend, rank: int, world_size: int
    ) -> None:
        self._simulation = simulation
        self._subclass = subclass
        self._ranks = rank, world_size

    def simulate_error(self) -> None:
        """Each collective from now on reports an asynchronous error."""
        self._subclass.simulate_error()

    def reset_error(self) -> None:
        self._subclass.reset_error()

    def simulate_timeout(self) -> None:
        """Each collective from now on is never seen to complete, though its data still moves."""
        self._subclass.simulate_timeout()

    def reset_timeout(self) -> None:
        """Also lets the collectives that are being held complete."""
        self._subclass.reset_timeout()

    @contextlib.contextmanager
    def stalled_watchdog(self) -> Iterator[None]:
        """Heartbeats stop inside the block, and a collective issued there blocks."""
        stall = self._subclass.stall_watchdog()
        try:
            yield
        finally:
            stall.end()

    def simulate_stuck_dump(self) -> None:
        """Writing a dump blocks until the group is destroyed or the process exits."""
        self._subclass.simulate_stuck_dump()

    @property
    def termination(self) -> str | None:
        """What `terminateProcess` was called with."""
        return self._subclass.termination()

    @property
    def comm_cache_size(self) -> int:
        return self._subclass.comm_cache_size()

    @property
    def watchdog_interval(self) -> timedelta:
        return self._subclass.watchdog_interval()

    def dump_debug_info(self) -> bytes | None:
        """Writes the flight recorder's dump and returns it, or None if the recorder is off."""
        return self.last_dump if self._subclass.dump_debug_info() else None

    @property
    def last_dump(self) -> bytes | None:
        """The last dump that this process wrote in full."""
        return self._simulation.extension.last_dump()

    def enable_desync_debug(self) -> None:
        """As TORCH_NCCL_DESYNC_DEBUG=1 or its HCCL twin does. Call it with nothing pending."""
        if not self._subclass.enable_desync_debug():
            warnings.warn("this group has no watchdog, so it makes no desync report", stacklevel=2)

    def inject(self, fault: FaultInput) -> InjectedFault:
        """Arms a fault on this group. `rank` is optional, and `nth` counts from now."""
        from pgsim.rank.steps import count_steps

        parsed = parse_fault(fault, needs_rank=False)
        parsed.require_possible_on(self._simulation.vendor.device)
        rank, world_size = self._ranks
        ranks = range(world_size) if parsed.ranks == "all" else parsed.ranks
        if ranks == "random" or max(ranks) >= world_size:
            raise UsageError(
                f"in the fault {shown(parsed.spec)}: expected rank to be all or from 0 to "
                f"{world_size - 1}; only a plan has the seed that random needs"
            )
        if (
            parsed.at_collective or parsed.kind.npu_only
        ) and not self._simulation.simulates_devices:
            raise PgsimError(
                "this fault needs simulated devices. "
                "Fix: call pgsim.simulate_devices() before `import torch`"
            )
        extension = self._simulation.extension
        if "step" in parsed.values or ("nth" in parsed.values and not parsed.at_collective):
            count_steps(extension)
        handle = extension.arm(parsed.native_fields(), self._subclass) if rank in ranks else None
        return InjectedFault(parsed.spec, extension, handle)

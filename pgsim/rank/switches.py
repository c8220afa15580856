"""The ways to make a simulated group fail."""

import contextlib
import time
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pgsim.base.errors import PgsimError
from pgsim.faults.spec import FaultInput, parse_fault
from pgsim.guard import communicators
from pgsim.native.extension import Extension, SimulatedBackend
from pgsim.rank.simulation import Simulation
from pgsim.vendors import vendor_of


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

    def __init__(self, simulation: Simulation, backend: Any, rank: int, world_size: int) -> None:
        self._simulation = simulation
        self._backend = backend
        self._is_gloo = type(backend).__name__ == "ProcessGroupGloo"
        self._subclass: SimulatedBackend = (
            simulation.extension.GlooSwitches(backend) if self._is_gloo else backend
        )
        self._ranks = rank, world_size

    def _require_watchdog(self) -> SimulatedBackend:
        if self._is_gloo:
            raise PgsimError("Gloo has no watchdog, monitor or dumps; only nccl and hccl do")
        return self._subclass

    def simulate_error(self) -> None:
        """Each collective from now on reports an asynchronous error."""
        self._subclass.simulate_error()

    def reset_error(self) -> None:
        self._subclass.reset_error()

    def simulate_timeout(self) -> None:
        """Each collective from now on is never seen to complete.

        Its data still moves, except on ProcessGroupNCCL2, where it and its peers wait.
        """
        self._subclass.simulate_timeout()
        communicators.withholding.add(self._backend)

    def reset_timeout(self) -> None:
        """Also lets the collectives that are being held complete."""
        self._subclass.reset_timeout()
        communicators.withholding.discard(self._backend)

    @contextlib.contextmanager
    def stalled_watchdog(self) -> Iterator[None]:
        """Heartbeats stop inside the block, and a collective issued there blocks. Blocks nest.

        ProcessGroupNCCL2 has no heartbeat: collectives go on, and nothing times them out.
        """
        stall = self._require_watchdog().stall_watchdog()
        try:
            yield
        finally:
            stall.end()

    def simulate_stuck_dump(self) -> None:
        """Writing a dump blocks until the group is destroyed or the process exits."""
        self._require_watchdog().simulate_stuck_dump()

    @property
    def termination(self) -> str | None:
        """What `terminateProcess` was called with, or `abortProcess` on ProcessGroupNCCL2."""
        return self._subclass.termination()

    @property
    def comm_cache_size(self) -> int:
        return 1 if self._is_gloo else self._subclass.comm_cache_size()

    @property
    def watchdog_interval(self) -> timedelta:
        return self._require_watchdog().watchdog_interval()

    def dump_debug_info(self) -> bytes | None:
        """Writes the flight recorder's dump and returns it, or None if the recorder is off."""
        return self.last_dump if self._require_watchdog().dump_debug_info() else None

    @property
    def last_dump(self) -> bytes | None:
        """The last dump that this process wrote in full."""
        return self._simulation.extension.last_dump()

    def enable_desync_debug(self) -> None:
        """As TORCH_NCCL_DESYNC_DEBUG=1 or its HCCL twin does. Call it with nothing pending."""
        if not self._is_gloo and self._simulation.subclasses_nccl2:
            raise PgsimError(
                "ProcessGroupNCCL2 makes no desync report; use the flight recorder's dump"
            )
        if not self._require_watchdog().enable_desync_debug():
            warnings.warn("this group has no watchdog, so it makes no desync report", stacklevel=2)

    def inject(self, fault: FaultInput) -> InjectedFault:
        """Arms a fault on this group. `rank` is optional, and `nth` and `after` count from now."""
        from pgsim.rank.moments.hooks import follow

        parsed = parse_fault(fault, needs_rank=False)
        if self._is_gloo:
            parsed.require_possible_on(vendor_of("gloo").device)
        else:
            device = self._simulation.vendor.device
            parsed.require_possible_on(device, hardware=self._simulation.hardware)
        rank, world_size = self._ranks
        ranks = range(world_size) if parsed.ranks == "all" else parsed.ranks
        if ranks == "random" or max(ranks) >= world_size:
            parsed.refuse(
                f"expected rank to be all or from 0 to {world_size - 1}; only a plan has the seed "
                "that random needs"
            )
        spans_job = parsed.kind.job_wide or parsed.values.keys() & {"host", "attempt"}
        if spans_job or parsed.predecessor:
            parsed.refuse("hosts, the store, attempts and other faults' ids need `pgsim run`")
        if parsed.trigger == "file" or "process" in parsed.values:
            parsed.refuse("files and workers need a plan; give the fault to `pgsim run`")
        if self._is_gloo and parsed.trigger == "comm_init":
            parsed.refuse("a Gloo group has connected by the time it exists")
        extension = self._simulation.extension
        fields = parsed.native_fields(zlib.crc32(parsed.canonical().encode()), time.monotonic_ns())
        follow(extension, fields)
        handle = extension.arm(fields, self._backend) if rank in ranks else None
        return InjectedFault(parsed.spec, extension, handle)

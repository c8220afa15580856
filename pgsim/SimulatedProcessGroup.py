"""The hands-on interface: a real ProcessGroup whose backend is pgsim's C++ subclass.

Importing this module brings up simulated devices if the machine has no real ones.
"""

from datetime import timedelta
from typing import TYPE_CHECKING

from pgsim.backend import backend_type
from pgsim.devices import ensure_simulation
from pgsim.errors import UsageError
from pgsim.faults import values
from pgsim.faults.plan import parse_option
from pgsim.native.installation import find_torch
from pgsim.rank.vendor import VENDORS, vendor_of
from pgsim.switches import Switches

_simulation = ensure_simulation()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

if TYPE_CHECKING:
    _ProcessGroup = dist.ProcessGroup
else:
    _ProcessGroup = _simulation.extension.NativeProcessGroup


class SimulatedProcessGroup(_ProcessGroup, Switches):
    """torch's own watchdog, heartbeat monitor and flight recorder run behind it.

    It is rank 0 of 1 unless `store`, `rank` and `world_size` say otherwise. `timeout` defaults to
    the stock group's and `blocking_wait` to the environment's setting. When the heartbeat monitor
    would end the process, `termination` is set and the process lives.
    """

    def __init__(
        self,
        backend: str | None = None,
        *,
        timeout: timedelta | None = None,
        blocking_wait: bool | None = None,
        store: dist.Store | None = None,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        vendor = _simulation.vendor
        if backend is not None:
            name = parse_option("backend", backend, values.one_of(v.backend for v in VENDORS))
            find_torch(vendor_of(name).device)
        world_size = parse_option(
            "world_size", world_size, values.whole_number(1, values.MAX_RANKS)
        )
        rank = parse_option("rank", rank, values.whole_number(0, world_size - 1))
        if store is None and world_size > 1:
            raise UsageError(f"world_size is {world_size}, so the ranks need a store to meet at")
        store = dist.HashStore() if store is None else store
        options = vendor.group_options()
        # torch_npu dumps only for a group that lists no ranks, and torch needs the list.
        if vendor.backend == "nccl":
            options.global_ranks_in_group = list(range(world_size))
        if timeout is not None:
            if not isinstance(timeout, timedelta) or timeout < timedelta(milliseconds=1):
                raise UsageError(f"timeout is {timeout!r}; expected a timedelta of 1 ms or more")
            options._timeout = timeout

        _ProcessGroup.__init__(self, store, rank, world_size)
        subclass = _simulation.make_backend(
            store, rank, world_size, options, hands_on=True, blocking_wait=blocking_wait
        )
        self._set_default_backend(backend_type(vendor))
        self._register_backend(torch.device(vendor.device), backend_type(vendor), subclass)
        self._set_group_name(dist.distributed_c10d.GroupName("pgsim"))
        self._set_group_desc("pgsim")
        Switches.__init__(self, _simulation, subclass, rank, world_size)

    @staticmethod
    def of(group: dist.ProcessGroup | None = None) -> Switches:
        """The switches of a group made with the backend "pgsim", by default the default group."""
        if isinstance(group, SimulatedProcessGroup):
            return group
        group = group or dist.distributed_c10d._get_default_group()
        backend = _simulation.backend_of(group)
        backend = getattr(backend, "wrapped_pg", backend)
        if not isinstance(backend, _simulation.extension.Backend):
            raise UsageError(f"the group's backend is {group.name()!r}; expected 'pgsim'")
        return Switches(_simulation, backend, dist.get_rank(), dist.get_world_size())

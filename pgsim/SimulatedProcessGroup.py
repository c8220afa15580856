"""The hands-on interface: a real ProcessGroup whose backend is pgsim's C++ subclass.

Importing this module brings up simulated devices if the machine has no real ones.
"""

import weakref
from datetime import timedelta
from typing import TYPE_CHECKING

from pgsim.base import values
from pgsim.base.errors import PgsimError, UsageError
from pgsim.base.values import parse_option
from pgsim.devices import ensure_simulation
from pgsim.native.installation import find_torch
from pgsim.rank.backend import backend_type, make_gloo
from pgsim.rank.switches import Switches
from pgsim.vendors import VENDORS, vendor_of
from pgsim.vendors.vendor import Vendor

_simulation = ensure_simulation()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

if TYPE_CHECKING:
    _ProcessGroup = dist.ProcessGroup
else:
    _ProcessGroup = _simulation.extension.NativeProcessGroup


_switches_of: "weakref.WeakKeyDictionary[dist.ProcessGroup, Switches]" = weakref.WeakKeyDictionary()


def _choose_vendor(backend: str | None) -> Vendor:
    if backend is None:
        return _simulation.vendor
    vendor = vendor_of(parse_option("backend", backend, values.one_of(v.backend for v in VENDORS)))
    if vendor.has_device and vendor is not _simulation.vendor:
        find_torch(vendor.device)
        raise PgsimError(f"this job runs on the cpu. Fix: --device {vendor.device}")
    return vendor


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
        vendor = _choose_vendor(backend)
        world_size = parse_option(
            "world_size", world_size, values.whole_number(1, values.MAX_RANKS)
        )
        rank = parse_option("rank", rank, values.whole_number(0, world_size - 1))
        if store is None and world_size > 1:
            raise UsageError(f"world_size is {world_size}, so the ranks need a store to meet at")
        store = dist.HashStore() if store is None else store
        if timeout is not None and not (
            isinstance(timeout, timedelta) and timeout >= timedelta(milliseconds=1)
        ):
            raise UsageError(f"timeout is {timeout!r}; expected a timedelta of 1 ms or more")

        _ProcessGroup.__init__(self, store, rank, world_size)
        if not vendor.has_device:
            subclass = make_gloo(store, rank, world_size, timeout)
        else:
            options = vendor.group_options()
            if vendor.lists_ranks_of_lone_group:
                options.global_ranks_in_group = list(range(world_size))
            options._timeout = timeout or options._timeout
            subclass = _simulation.make_backend(
                store, rank, world_size, options, hands_on=True, blocking_wait=blocking_wait
            )
        is_nccl2 = vendor.has_device and _simulation.subclasses_nccl2
        if is_nccl2:
            # It connects now, so each rank needs the device that is current.
            self.bound_device_id = torch.device(vendor.device, torch.cuda.current_device())
        self._set_default_backend(backend_type(vendor))
        self._register_backend(torch.device(vendor.device), backend_type(vendor), subclass)
        self._set_group_name(dist.distributed_c10d.GroupName("pgsim"))
        self._set_group_desc("pgsim")
        if is_nccl2:
            hook = vars(dist.distributed_c10d)["FlightRecorderHook"]
            self._flight_recorder = hook.attach(self, list(range(world_size)))
        Switches.__init__(self, _simulation, subclass, rank, world_size)

    @staticmethod
    def of(group: dist.ProcessGroup | None = None) -> Switches:
        """The switches of a group on the backend "pgsim" or "gloo". Default: the default group."""
        if isinstance(group, SimulatedProcessGroup):
            return group
        group = group or dist.distributed_c10d._get_default_group()
        if group not in _switches_of:
            backends = (group._get_backend(device) for device in group._device_types)
            unwrapped = [getattr(backend, "wrapped_pg", backend) for backend in backends]
            kinds = (getattr(_simulation.extension, "Backend", ()), dist.ProcessGroupGloo)
            found = [
                backend for kind in kinds for backend in unwrapped if isinstance(backend, kind)
            ]
            if not found:
                raise UsageError(
                    f"the group's backend is {group.name()!r}; expected 'pgsim' or 'gloo'"
                )
            ranks = dist.get_rank(), dist.get_world_size()
            _switches_of[group] = Switches(_simulation, found[0], *ranks)
        return _switches_of[group]

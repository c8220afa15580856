"""The backend "pgsim" of torch.distributed: the subclass, in a job that is otherwise ordinary."""

import functools
from datetime import timedelta
from typing import Any

from pgsim.rank.simulation import Simulation
from pgsim.vendors.vendor import Vendor

BACKEND_NAME = "pgsim"


def register_backend(simulation: Simulation) -> None:
    from torch.distributed import Backend

    vendor, create = simulation.vendor, functools.partial(_create_backend, simulation)
    Backend.register_backend(BACKEND_NAME, create, extended_api=True, devices=[vendor.device])
    Backend.backend_type_map[BACKEND_NAME] = backend_type(vendor)


def backend_type(vendor: Vendor) -> Any:
    from torch.distributed import ProcessGroup

    return getattr(ProcessGroup.BackendType, vendor.backend_type)


def make_gloo(store: Any, rank: int, size: int, timeout: timedelta | None) -> Any:
    import torch.distributed as dist

    return dist.ProcessGroupGloo(store, rank, size, timeout or dist.default_pg_timeout)


def _create_backend(simulation: Simulation, group: Any, options: Any) -> Any:
    from torch.distributed.distributed_c10d import _process_group_color

    vendor = simulation.vendor
    if not vendor.has_device:
        return make_gloo(group.store, group.group_rank, group.group_size, group.timeout)
    options = vendor.group_options(options)
    options._timeout = group.timeout
    setattr(options, vendor.group_name_option, group.group_id)
    options.global_ranks_in_group = group.global_ranks_in_group
    if simulation.subclasses_nccl2:
        return _create_nccl2(simulation, group, options)
    if getattr(group, "split_from", None) is not None:
        options.split_from = group.split_from
        options.split_color = _process_group_color(group.global_ranks_in_group)
    return simulation.make_backend(
        group.store, group.group_rank, group.group_size, options, hands_on=False
    )


def _create_nccl2(simulation: Simulation, group: Any, options: Any) -> Any:
    """torch's own function chooses the device, as it does for "nccl"."""
    from torch.distributed import distributed_c10d

    options.group_desc, options.enable_reconfigure = group.group_desc, group.enable_reconfigure
    if group.split_from is not None:
        return group.split_from.split(group.store, group.global_ranks_in_group, options)
    backend = simulation.make_backend(
        group.store, group.group_rank, group.group_size, options, hands_on=False
    )
    backend.bound_device_id = vars(distributed_c10d)["_nccl2_device"](group)
    return backend

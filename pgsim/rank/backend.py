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
    if getattr(group, "split_from", None) is not None:
        options.split_from = group.split_from
        options.split_color = _process_group_color(group.global_ranks_in_group)
    return simulation.make_backend(
        group.store, group.group_rank, group.group_size, options, hands_on=False
    )

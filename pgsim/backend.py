"""The backend "pgsim" of torch.distributed: the subclass, in a job that is otherwise ordinary."""

from datetime import timedelta
from typing import Any

from pgsim.rank.vendor import Vendor

BACKEND_NAME = "pgsim"


def register_backend(vendor: Vendor) -> None:
    from torch.distributed import Backend

    Backend.register_backend(
        BACKEND_NAME, _create_backend, extended_api=True, devices=[vendor.device]
    )
    Backend.backend_type_map[BACKEND_NAME] = backend_type(vendor)


def backend_type(vendor: Vendor) -> Any:
    from torch.distributed import ProcessGroup

    types = ProcessGroup.BackendType
    return {"nccl": types.NCCL, "gloo": types.GLOO}.get(vendor.backend, types.CUSTOM)


def start_on_demand() -> None:
    """The entry point that torch calls when it first meets the name."""
    from pgsim.devices import ensure_simulation

    ensure_simulation()


def make_gloo(store: Any, rank: int, size: int, timeout: timedelta | None) -> Any:
    import torch.distributed as dist

    return dist.ProcessGroupGloo(store, rank, size, timeout or dist.default_pg_timeout)


def _create_backend(group: Any, options: Any) -> Any:
    from torch.distributed.distributed_c10d import _process_group_color

    from pgsim.rank.simulation import Simulation

    assert Simulation.current is not None
    vendor = Simulation.current.vendor
    if vendor.backend == "gloo":
        return make_gloo(group.store, group.group_rank, group.group_size, group.timeout)
    options = vendor.group_options(options)
    options._timeout = group.timeout
    setattr(options, vendor.group_name_option, group.group_id)
    options.global_ranks_in_group = group.global_ranks_in_group
    if getattr(group, "split_from", None) is not None:
        options.split_from = group.split_from
        options.split_color = _process_group_color(group.global_ranks_in_group)
    return Simulation.current.make_backend(
        group.store, group.group_rank, group.group_size, options, hands_on=False
    )

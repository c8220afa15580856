"""The backend "pgsim" of torch.distributed: the subclass, in a job that is otherwise ordinary."""

from typing import Any

BACKEND_NAME = "pgsim"


def register_backend() -> None:
    from torch.distributed import Backend, ProcessGroup

    Backend.register_backend(
        BACKEND_NAME,
        _create_backend,
        extended_api=True,
        devices=["cuda"],
        _backend_type=ProcessGroup.BackendType.NCCL,
    )


def start_on_demand() -> None:
    """The entry point that torch calls when it first meets the name."""
    from pgsim.devices import ensure_simulation

    ensure_simulation()


def _create_backend(group: Any, options: Any) -> Any:
    from torch.distributed import ProcessGroupNCCL
    from torch.distributed.distributed_c10d import _process_group_color

    from pgsim.rank.simulation import Simulation

    assert Simulation.current is not None
    options = options or ProcessGroupNCCL.Options()
    options._timeout = group.timeout
    options.group_name = group.group_id
    options.global_ranks_in_group = group.global_ranks_in_group
    if group.split_from is not None:
        options.split_from = group.split_from
        options.split_color = _process_group_color(group.global_ranks_in_group)
    return Simulation.current.make_backend(
        group.store, group.group_rank, group.group_size, options, hands_on=False
    )

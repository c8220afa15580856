"""Under `--hardware`, the job's own "nccl" or "hccl" groups are pgsim's subclass."""

import contextlib
import importlib
from typing import Any

from pgsim.rank.devices import adapter_for
from pgsim.rank.simulation import Simulation
from pgsim.rank.wrapping import around


def use_subclass_for_every_group(simulation: Simulation) -> None:
    if not hasattr(simulation.extension, "Backend"):
        return  # Only comm_error needs one, and it says so.
    adapter, name = adapter_for(simulation), simulation.vendor.group_class[1]
    name += "2" if simulation.subclasses_nccl2 else ""
    module = importlib.import_module(adapter.home_of_group_class)
    stock = getattr(module, name)

    class StandsForStock(type):
        """torch also uses the name for its options, and to recognise the groups it has split."""

        def __call__(
            cls, store: object, rank: int, size: int, options: object = None, device: object = None
        ) -> Any:
            options = simulation.vendor.group_options(options)
            backend = simulation.make_backend(store, rank, size, options, hands_on=False)
            if device is not None:
                backend.bound_device_id = device
            return backend

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, stock)

        def __getattr__(cls, attribute: str) -> Any:
            return getattr(stock, attribute)

    setattr(module, name, StandsForStock(name, (), {}))

    def releasing_holds(*_: object, **__: object) -> contextlib.AbstractContextManager[None]:
        simulation.extension.release_holds()
        return contextlib.nullcontext()

    for owner, function in adapter.aborting_functions(stock):
        around(owner, function, releasing_holds)

"""Records what the optimizers do: their steps, their replicas and the use of their weights."""

import contextlib
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from pgsim.rank.graphs import optimizer_hook
from pgsim.rank.simulation import Simulation
from pgsim.rank.wrapping import around
from pgsim.record import events
from pgsim.record.log import log
from pgsim.vendors.simulated import is_full_size

_MAX_EVENTS = 64


class WeightWatcher:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._extension = simulation, simulation.extension
        self._wrappers: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()
        self._versions: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        """For each optimizer, that of its parameters after its last step."""
        self._last: weakref.ref[Any] | None = None
        self._events = 0
        register_optimizer_step_pre_hook(optimizer_hook(self._extension, self._before_step))
        register_optimizer_step_post_hook(optimizer_hook(self._extension, self._after_step))
        around(DistributedDataParallel, "__init__", self._wrapping)
        around(torch.serialization, "_save", self._saving_or_loading)
        around(torch.optim.Optimizer, "state_dict", self._saving_or_loading)
        around(torch.nn.Module, "state_dict", self._saving_or_loading)
        around(torch.nn.Module, "load_state_dict", self._saving_or_loading)

    @property
    def _are_readable(self) -> bool:
        has_values = not self._simulation.hardware and not is_full_size()
        return has_values and self._simulation.devices_are_idle

    @contextlib.contextmanager
    def _wrapping(self, wrapper: DistributedDataParallel, *_: Any, **__: Any) -> Iterator[None]:
        yield
        self._wrappers.add(wrapper)

    @contextlib.contextmanager
    def _saving_or_loading(self, *_: Any, **__: Any) -> Iterator[None]:
        """A load changes the parameters' version, and so is noted as what it is."""
        yield
        if not torch.compiler.is_compiling() and self._last and (optimizer := self._last()):
            self._note_use(optimizer, "saved")

    def _before_step(self, optimizer: Any) -> None:
        self._note_use(optimizer, "trained on")

    def _after_step(self, optimizer: Any) -> None:
        parameters = _parameters_of(optimizer)
        self._extension.note_step(parameters, self._are_readable)
        if optimizer not in self._versions:
            self._note_replicas(parameters)
        self._versions[optimizer] = self._extension.version_of(parameters)
        self._last = weakref.ref(optimizer)

    def _note_replicas(self, parameters: list[Any]) -> None:
        """Ranks that log the same key are meant to have the same values."""
        if key := self._key_from_wrapper(parameters) or self._key_from_gradients(parameters):
            self._log(events.Replica(key=key, elements=sum(p.numel() for p in parameters)))

    def _key_from_wrapper(self, parameters: list[Any]) -> str | None:
        for wrapper in self._wrappers:
            # A hook or no_sync may let the replicas part on purpose.
            if wrapper._comm_hooks or not wrapper.require_backward_grad_sync:
                continue
            places = {id(p): place for place, p in enumerate(wrapper._module_parameters)}
            if all(id(p) in places for p in parameters):
                with contextlib.suppress(KeyError, ValueError, AttributeError):
                    ranks = dist.get_process_group_ranks(wrapper.process_group)
                    return str(
                        zlib.crc32(repr((ranks, [places[id(p)] for p in parameters])).encode())
                    )
        return None

    def _key_from_gradients(self, parameters: list[Any]) -> str | None:
        """Shards get gradients of their own, and replicas the same."""
        gradients = [p.grad for p in parameters if p.grad is not None]
        seen = self._extension.inspect_tensors(gradients, self._are_readable)
        is_whole = len(gradients) == len(parameters)
        return f"gradients {seen[1]}" if seen and seen[1] and is_whole else None

    def _note_use(self, optimizer: Any, how: str) -> None:
        """After a failed call, it matters whether the weights are still those of the last step."""
        if not self._extension.has_any_call_failed() or optimizer not in self._versions:
            return
        parameters = _parameters_of(optimizer)
        is_reloaded = self._versions[optimizer] != self._extension.version_of(parameters)
        seen = self._extension.inspect_tensors(parameters, self._are_readable)
        how = "reloaded" if is_reloaded else how
        self._log(events.WeightsUsed(how=how, fingerprint=seen and seen[1]))
        self._last = None

    def _log(self, event: events.Event) -> None:
        self._events += 1
        if self._events <= _MAX_EVENTS:
            log(event)


def _parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]

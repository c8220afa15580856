"""Counts training steps. One starts at the first training forward after an optimizer's step."""

import contextlib
import functools
import os
from collections.abc import Iterator

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from pgsim.native.extension import Extension
from pgsim.rank.graphs import optimizer_hook
from pgsim.rank.moments.forwards import follow_forwards
from pgsim.rank.wrapping import around


class StepCounter:
    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        self._forwards = follow_forwards()
        self._await_forward()
        register_optimizer_step_pre_hook(self.start_step_without_gradients)
        register_optimizer_step_post_hook(optimizer_hook(extension, self._await_forward))
        self._capture_trains = [False]
        around(torch.cuda.CUDAGraph, "capture_begin", self._beginning_capture)
        around(torch.autograd, "_engine_run_backward", self._in_backward)
        os.register_at_fork(after_in_child=self._await_forward)  # A child counts from 1.

    def _await_forward(self, *_: object) -> None:
        self._has_only_evaluated, self._awaits_forward = False, True
        self._forwards.tell(self._on_forward)

    def _on_forward(self, records_gradients: bool) -> None:
        # A process with no optimizer only infers, and all that it does is step 1.
        if records_gradients or not (self._has_only_evaluated or any(optimizers_in_use())):
            self._start_step()
        else:
            self._has_only_evaluated = True

    @contextlib.contextmanager
    def _beginning_capture(self, *_: object, **__: object) -> Iterator[None]:
        """A replay calls no module, so it counts as a forward if its graph has a backward pass."""
        yield
        if self._extension.is_capturing():
            trains = self._capture_trains = [False]
            self._extension.at_each_replay(lambda: self._on_replay() if trains[0] else None)

    def _in_backward(self, *_: object, **__: object) -> contextlib.AbstractContextManager[None]:
        if self._extension.is_capturing():
            self._capture_trains[0] = True
            self._extension.at_each_replay(self._on_replay)  # A graph may hold several steps.
        return contextlib.nullcontext()

    def _on_replay(self) -> None:
        if self._awaits_forward:
            self._start_step()

    def start_step_without_gradients(self, *_: object) -> None:
        """Some methods train with none. That looks like evaluation until the optimizer steps."""
        if self._has_only_evaluated:
            self._start_step()

    def _start_step(self) -> None:
        self._has_only_evaluated = self._awaits_forward = False
        self._forwards.tell(None)
        self._extension.start_step()


def optimizers_in_use(base: type[Optimizer] = Optimizer) -> Iterator[type[Optimizer]]:
    """torch wraps a class's `step` in its hooks when the first instance is made."""
    for kind in base.__subclasses__():
        if getattr(vars(kind).get("step"), "hooked", False):
            yield kind
        yield from optimizers_in_use(kind)


@functools.cache
def count_steps(extension: Extension) -> StepCounter:
    return StepCounter(extension)

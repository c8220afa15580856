"""Follows the parts of a step and of a group's life, for faults with a `phase`."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.optim.optimizer import Optimizer

from pgsim.native.extension import Extension
from pgsim.rank import dynamo
from pgsim.rank.effects.gradient import corrupt_a_gradient, leaves_of
from pgsim.rank.identity import identity_given_to_init
from pgsim.rank.moments import steps
from pgsim.rank.moments.forwards import follow_forwards
from pgsim.rank.wrapping import around
from pgsim.vendors import VENDORS


def follow(extension: Extension, phase: str) -> None:
    followers = {
        "init": follow_init,
        "forward": _follow_forward,
        "backward": follow_backward,
        "optimizer": _follow_optimizer,
        "destroy": _follow_destroy,
        "abort": _follow_abort,
    }
    dynamo.hide_own_code()
    followers[phase](extension)


@contextlib.contextmanager
def _in_phase(extension: Extension, phase: str) -> Iterator[None]:
    if extension.is_capturing():
        replayed = contextlib.ExitStack()
        extension.at_each_replay(lambda: replayed.enter_context(_in_phase(extension, phase)))
        yield
        extension.at_each_replay(replayed.close)
        return
    if (outer := extension.set_phase(phase)) == phase:
        yield  # Whoever began it ends it, even on another thread.
        return
    try:
        extension.reach("phase")
        yield
    finally:
        extension.set_phase(outer)


class InitFollower:
    on_entry: Callable[[int, int], None] | None = None
    """Gets the rank and the world size, if they are known by then."""

    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        around(distributed_c10d, "init_process_group", self._initialising)

    def _initialising(self, *args: Any, **kwargs: Any) -> contextlib.AbstractContextManager[None]:
        identity = identity_given_to_init(*args, **kwargs)
        if self.on_entry and identity and not dist.is_initialized():
            self.on_entry(*identity)
        return _in_phase(self._extension, "init")


@functools.cache
def follow_init(extension: Extension) -> InitFollower:
    return InitFollower(extension)


def follow_gloo_connections(extension: Extension) -> None:
    """Gloo connects as a group is made, so that is where init_error acts."""

    def connecting(*_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
        for fault in map(json.loads, extension.reach("comm_init")):
            raise dist.DistBackendError(
                fault["message"] or "Gloo cannot connect (injected by pgsim)"
            )
        return contextlib.nullcontext()

    around(distributed_c10d, "_new_process_group_helper", connecting)


class BackwardFollower:
    reaches_gradients = False

    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        around(torch.autograd, "_engine_run_backward", self._backward)

    @contextlib.contextmanager
    def _backward(self, outputs: Any, *_: Any, **options: Any) -> Iterator[None]:
        with _in_phase(self._extension, "backward"), contextlib.ExitStack() as hooks:
            accumulates = self.reaches_gradients and options.get("accumulate_grad")
            if (
                accumulates
                and not self._extension.is_capturing()
                and (leaves := leaves_of(outputs))
            ):
                for fault in map(json.loads, self._extension.reach("gradient")):
                    hooks.enter_context(corrupt_a_gradient(self._extension, fault, leaves))
            yield


@functools.cache
def follow_backward(extension: Extension) -> BackwardFollower:
    return BackwardFollower(extension)


@functools.cache
def _follow_forward(extension: Extension) -> None:
    steps.count_steps(extension)
    follow_forwards().run_inside(lambda: _in_phase(extension, "forward"))
    # A compiled function can hold a whole step, of which these two are not the forward.
    follow_backward(extension)
    _follow_optimizer(extension)


@functools.cache
def _follow_optimizer(extension: Extension) -> None:
    """torch calls no hook after a step that raises, so this wraps the step itself."""

    def in_phase(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def step_in_phase(*args: Any, **kwargs: Any) -> Any:
            counter.start_step_without_gradients()
            with _in_phase(extension, "optimizer"):
                return step(*args, **kwargs)

        return step_in_phase

    counter = steps.count_steps(extension)
    for kind in set(steps.optimizers_in_use()):
        kind.step = in_phase(kind.step)  # type: ignore[method-assign]
    add_hooks = Optimizer.profile_hook_step
    Optimizer.profile_hook_step = staticmethod(  # type: ignore[method-assign,assignment]
        lambda step: in_phase(add_hooks(step))
    )


def _follow_functions(extension: Extension, phase: str, *functions: tuple[Any, str]) -> None:
    for owner, name in functions:
        around(owner, name, lambda *_, **__: _in_phase(extension, phase))


@functools.cache
def _follow_destroy(extension: Extension) -> None:
    functions = [(distributed_c10d, "destroy_process_group"), (dist.ProcessGroup, "shutdown")]
    _follow_functions(extension, "destroy", *functions)


@functools.cache
def _follow_abort(extension: Extension) -> None:
    functions = [(distributed_c10d, "_abort_process_group"), (dist.ProcessGroup, "abort")]
    added = [name for vendor in VENDORS for name in vendor.abort_functions]
    functions += [(dist, name) for name in added if hasattr(dist, name)]
    _follow_functions(extension, "abort", *functions)

"""Follows the parts of a step and of a group's life, for faults with a `phase`."""

import contextlib
import functools
import inspect
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from pgsim.native.extension import Extension
from pgsim.rank import steps
from pgsim.rank.effects import corrupt_a_gradient, leaves_of
from pgsim.rank.wrapping import around


def follow(extension: Extension, phase: str) -> None:
    followers = {
        "init": follow_init,
        "forward": _follow_forward,
        "backward": follow_backward,
        "optimizer": _follow_optimizer,
        "destroy": _follow_destroy,
        "abort": _follow_abort,
    }
    followers[phase](extension)


@contextlib.contextmanager
def _in_phase(extension: Extension, phase: str) -> Iterator[None]:
    outer = extension.set_phase(phase)
    try:
        if outer != phase:
            extension.reach("phase")
        yield
    finally:
        extension.set_phase(outer)


def identity_given_to_init(*args: Any, **kwargs: Any) -> tuple[int, int] | None:
    """The rank and the world size that these arguments of init_process_group stand for."""
    with contextlib.suppress(TypeError, ValueError, KeyError):
        given = inspect.signature(dist.init_process_group).bind(*args, **kwargs).arguments
        rank, size = (
            int(given[name] if given.get(name, -1) >= 0 else os.environ[name.upper()])
            for name in ("rank", "world_size")
        )
        if 0 <= rank < size:
            return rank, size
    return None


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
            if accumulates and (leaves := leaves_of(outputs)):
                for fault in map(json.loads, self._extension.reach("gradient")):
                    hooks.enter_context(corrupt_a_gradient(self._extension, fault, leaves))
            yield


@functools.cache
def follow_backward(extension: Extension) -> BackwardFollower:
    return BackwardFollower(extension)


class _HookedPhase:
    """A phase that one hook begins and another ends."""

    def __init__(self, extension: Extension, phase: str) -> None:
        self._extension, self._phase = extension, phase

    def begin(self, *_: object) -> None:
        self._extension.set_phase(self._phase)
        try:
            self._extension.reach("phase")
        except BaseException:
            self.end()
            raise

    def end(self, *_: object) -> None:
        self._extension.set_phase("")


@functools.cache
def _follow_forward(extension: Extension) -> None:
    forward, counter = _HookedPhase(extension, "forward"), steps.count_steps(extension)

    def before(*_: object) -> None:
        if steps.is_outermost_forward():
            counter.start_step_if_due()  # Its own hook may come later than this one.
            forward.begin()

    def after(*_: object) -> None:
        if steps.is_outermost_forward():
            forward.end()

    register_module_forward_pre_hook(before)
    register_module_forward_hook(after, always_call=True)


@functools.cache
def _follow_optimizer(extension: Extension) -> None:
    optimizer = _HookedPhase(extension, "optimizer")
    register_optimizer_step_pre_hook(optimizer.begin)
    register_optimizer_step_post_hook(optimizer.end)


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
    if "torch_npu" in sys.modules:
        functions.append((dist, "reinit_process_group"))
    _follow_functions(extension, "abort", *functions)

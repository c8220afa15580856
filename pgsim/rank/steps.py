"""Counts training steps, with torch's global hooks."""

import functools
import inspect
import os

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from pgsim.native.extension import Extension

_MODULE_CALL = torch.nn.Module._call_impl.__code__


class StepCounter:
    """The forward hook exists only between an optimizer's step and the next forward.

    The rest of the time, modules take the path that they would without pgsim.
    """

    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        self._forward_hook: RemovableHandle | None = None
        self._await_forward()
        register_optimizer_step_post_hook(self._await_forward)
        os.register_at_fork(after_in_child=self._await_forward)  # A child counts from 1.

    def _await_forward(self, *_: object) -> None:
        if self._forward_hook is None:
            self._forward_hook = register_module_forward_pre_hook(self.on_forward)

    def on_forward(self, *_: object) -> None:
        if is_outermost_forward():
            self.start_step_if_due()

    def start_step_if_due(self) -> None:
        hook, self._forward_hook = self._forward_hook, None
        if hook is not None:
            hook.remove()
            self._extension.start_step()


def is_outermost_forward() -> bool:
    # Activation checkpointing calls modules again during backward, where an optimizer may step too.
    if torch.compiler.is_compiling() or torch._C._current_graph_task_id() != -1:
        return False
    calls, frame = 0, inspect.currentframe()
    while frame is not None:
        calls += frame.f_code is _MODULE_CALL
        frame = frame.f_back
    return calls <= 1


@functools.cache
def count_steps(extension: Extension) -> StepCounter:
    return StepCounter(extension)

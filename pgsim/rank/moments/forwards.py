"""Notices each outermost forward, of a module or of compiled code.

It uses torch's global hooks, but only while someone listens, and never inside compiled code. The
rest of the time, modules take the path that they would without pgsim.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from types import CodeType, FrameType

import torch
from torch.nn.modules import module as modules
from torch.utils.hooks import RemovableHandle

from pgsim.rank import dynamo

_MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__
_EAGER_CALL = torch.nn.Module._call_impl.__code__


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.compiled: list[dynamo.Compiled] = []
        """The calls of compiled code that are under way, the outermost first."""
        self.function: dynamo.Compiled | None = None
        """The outermost of them, if it is a function that nothing else encloses."""
        self.forward: ExitStack | None = None


class Forwards:
    def __init__(self) -> None:
        self._on_next: Callable[[bool], None] | None = None
        self._span: Callable[[], AbstractContextManager[None]] | None = None
        self._thread = _ThreadState()
        self._lock = threading.RLock()  # Guards the two below.
        self._hooks: list[RemovableHandle] = []
        self._pauses = 0
        os.register_at_fork(after_in_child=self._forget_other_threads)
        dynamo.follow_compiled_code(self)
        self._hide_hooks_from_warning()

    def tell(self, listener: Callable[[bool], None] | None) -> None:
        """At the start of each, until it is replaced. It gets whether gradients are recorded."""
        self._on_next = listener
        self._update_hooks()

    def run_inside(self, span: Callable[[], AbstractContextManager[None]]) -> None:
        self._span = span
        self._update_hooks()

    def enter_compiled(self, callee: dynamo.Compiled) -> Callable[[], None]:
        thread = self._thread
        with ExitStack() as undo:
            if not thread.compiled and _is_in_plain_code() and not _calls_of(_EAGER_CALL):
                undo.callback(self._end)
                # After `model.compile()` the module's hooks are inside the compiled code.
                if _calls_of(_MODULE_CALL):
                    self._begin(_records_gradients())
                else:
                    thread.function = callee
                    undo.callback(setattr, thread, "function", None)
                    if callee.trains and torch.is_grad_enabled():
                        self._begin(True)
            thread.compiled.append(callee)
            undo.callback(thread.compiled.pop)
            undo.enter_context(self._paused())
            return undo.pop_all().close

    def enter_model(self, builds_gradients: bool) -> None:
        """A compiled function may as well be a loss or an optimizer. Only Dynamo can tell."""
        if (function := self._thread.function) is not None and _is_in_plain_code():
            function.trains |= builds_gradients
            self._begin(builds_gradients)

    def _before(self, *_: object) -> None:
        if _is_outermost():
            self._end()  # No hook runs after a KeyboardInterrupt.
            self._begin(_records_gradients())

    def _after(self, *_: object) -> None:
        if _is_outermost():
            self._end()

    def _begin(self, records_gradients: bool) -> None:
        if (listener := self._on_next) is not None:
            listener(records_gradients)
        if self._span is not None and self._thread.forward is None:
            forward = ExitStack()
            forward.enter_context(self._span())
            self._thread.forward = forward

    def _end(self) -> None:
        forward, self._thread.forward = self._thread.forward, None
        if forward is not None:
            forward.close()

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._update_hooks(pauses=1)
        try:
            yield
        finally:
            self._update_hooks(pauses=-1)

    def _update_hooks(self, pauses: int = 0) -> None:
        with self._lock:
            self._pauses += pauses
            while self._hooks:
                self._hooks.pop().remove()
            if not self._pauses and (self._on_next or self._span):
                self._hooks.append(modules.register_module_forward_pre_hook(self._before))
            if not self._pauses and self._span:
                after = modules.register_module_forward_hook(self._after, always_call=True)
                self._hooks.append(after)

    def _forget_other_threads(self) -> None:
        self._lock, self._pauses = threading.RLock(), len(self._thread.compiled)
        self._update_hooks()

    def _hide_hooks_from_warning(self) -> None:
        """`torch.compile(model)` warns at each call if there is a global hook."""
        has_any = modules._has_any_global_hook

        def has_any_of_the_jobs() -> object:
            with self._paused():
                return bool(has_any())  # type: ignore[no-untyped-call]

        modules._has_any_global_hook = has_any_of_the_jobs


def _records_gradients() -> bool:
    # An autograd function, such as a reentrant checkpoint, turns off both modes for its forward.
    is_in_function = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    return torch.is_grad_enabled() or is_in_function


def _is_in_plain_code() -> bool:
    # Activation checkpointing calls modules again during backward, where an optimizer may step too.
    return not torch.compiler.is_compiling() and torch._C._current_graph_task_id() == -1


def _is_outermost() -> bool:
    return _is_in_plain_code() and _calls_of(_EAGER_CALL) <= 1


def _calls_of(code: CodeType) -> int:
    calls = 0
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        calls += frame.f_code is code
        frame = frame.f_back
    return calls


@functools.cache
def follow_forwards() -> Forwards:
    return Forwards()

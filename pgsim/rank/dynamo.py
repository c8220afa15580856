"""Tells of the calls of compiled code, and keeps pgsim's own hooks out of its graphs."""

import functools
import gc
import sys
from collections.abc import Callable
from typing import Any, Protocol

import torch

from pgsim.rank.importing import once_imported

_DYNAMO = "torch._dynamo"


class Listener(Protocol):
    def enter_compiled(self, callee: "Compiled") -> Callable[[], None]:
        """Called before Dynamo takes over. Returns what to call once it has let go."""

    def enter_model(self, builds_gradients: bool) -> None:
        """Called inside compiled code, just before it runs a model."""


class Compiled:
    """One result of `torch.compile`."""

    def __init__(self, *, trains: bool) -> None:
        self.trains = trains
        """Whether it is known to run a model's forward for training."""


@functools.cache
def hide_own_code() -> None:
    """Dynamo would trace a hook that compiled code reaches, and warn of what it calls."""
    once_imported(_DYNAMO, lambda: sys.modules[f"{_DYNAMO}.trace_rules"].add(__package__))


def follow_compiled_code(listener: Listener) -> None:
    hide_own_code()
    is_late = _DYNAMO in sys.modules
    once_imported(_DYNAMO, functools.partial(_follow_calls, listener, is_late))
    once_imported(_DYNAMO, functools.partial(_follow_graphs, listener))
    once_imported(_DYNAMO, functools.partial(_follow_tracing, listener))


def _follow_calls(listener: Listener, is_late: bool) -> None:
    from torch._dynamo.eval_frame import OptimizeContext

    def follow(context: Any, *, trains: bool) -> None:
        # It is first, so that Dynamo has nothing to undo if a fault raises there.
        hook = functools.partial(listener.enter_compiled, Compiled(trains=trains))
        context.enter_exit_hooks.insert(0, hook)

    initialise = OptimizeContext.__init__

    @functools.wraps(initialise)
    def initialise_and_follow(context: Any, *args: Any, **kwargs: Any) -> None:
        initialise(context, *args, **kwargs)
        follow(context, trains=False)

    OptimizeContext.__init__ = initialise_and_follow  # type: ignore[method-assign,assignment]
    # `inject` may come after the compiling, when it is too late to look at the graphs.
    for item in gc.get_objects() if is_late else []:
        if type(item) is OptimizeContext:
            follow(item, trains=True)


def _follow_graphs(listener: Listener) -> None:
    from torch._dynamo.output_graph import OutputGraph

    compile_graph = OutputGraph.call_user_compiler

    @functools.wraps(compile_graph)
    def compile_and_follow(output: Any, graph: Any, inputs: Any) -> Any:
        # A backend may change the graph.
        has_model, builds_gradients = _look_at(graph, inputs)
        compiled = compile_graph(output, graph, inputs)
        if not has_model:
            return compiled

        def run(*args: Any) -> Any:
            listener.enter_model(builds_gradients)
            return compiled(*args)

        return run

    OutputGraph.call_user_compiler = compile_and_follow  # type: ignore[method-assign,assignment]


def _follow_tracing(listener: Listener) -> None:
    """A module that Dynamo gives up on, as it does on DDP, may be in no graph."""
    from torch._dynamo.convert_frame import CatchErrorsWrapper
    from torch._dynamo.variables.nn_module import UnspecializedNNModuleVariable

    trace_call, compile_frame = (
        UnspecializedNNModuleVariable.call_function,
        CatchErrorsWrapper.__call__,
    )
    grad_modes: set[bool] = set()

    @functools.wraps(trace_call)
    def note_and_trace(*args: Any, **kwargs: Any) -> Any:
        grad_modes.add(torch.is_grad_enabled())
        return trace_call(*args, **kwargs)

    @functools.wraps(compile_frame)
    def compile_and_tell(*args: Any, **kwargs: Any) -> Any:
        grad_modes.clear()
        compiled = compile_frame(*args, **kwargs)
        if grad_modes:
            listener.enter_model(any(grad_modes))
        return compiled

    UnspecializedNNModuleVariable.call_function = note_and_trace  # type: ignore[method-assign]
    CatchErrorsWrapper.__call__ = compile_and_tell  # type: ignore[method-assign]


def _look_at(graph: Any, inputs: Any) -> tuple[bool, bool]:
    """Whether it runs a model, which an optimizer's or a loss's does not, and builds gradients."""
    nodes = [node for node in graph.graph.nodes if node.op != "placeholder"]
    values = (node.meta.get("example_value") for node in nodes)
    builds_gradients = any(getattr(value, "grad_fn", None) is not None for value in values)
    calls_module = any(node.meta.get("nn_module_stack") for node in nodes)
    uses_parameter = any(isinstance(value, torch.nn.Parameter) for value in inputs)
    return calls_module or (builds_gradients and uses_parameter), builds_gradients

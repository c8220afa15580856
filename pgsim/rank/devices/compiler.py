"""Lets `torch.compile` run on a simulated device, for which Inductor could only write kernels."""

from typing import Any

import torch

from pgsim.rank import dynamo
from pgsim.record import events
from pgsim.record.log import is_in_a_job, log

_BACKEND = "aot_eager"


def compile_without_kernels() -> None:
    """Dynamo and AOTAutograd still run, so graphs break and recompile as they would."""
    dynamo.hide_own_code()
    wrapper: Any = torch._TorchCompileInductorWrapper
    with_inductor = wrapper.__call__

    def compile_graph(self: object, graph: Any, inputs: Any, **options: Any) -> Any:
        values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
        if all(value.is_cpu for value in values if isinstance(value, torch.Tensor)):
            return with_inductor(self, graph, inputs, **options)
        if is_in_a_job():
            log(events.Note(text=f"torch.compile ran on {_BACKEND}, and not on Inductor"))
        return torch._dynamo.lookup_backend(_BACKEND)(graph, inputs)

    wrapper.__call__ = compile_graph

"""`corrupt in=gradient`, which acts inside autograd."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from pgsim.native.extension import Extension, Fields


def leaves_of(outputs: Any) -> list[Any]:
    """The nodes that will accumulate gradients: those of parameters, if there are any."""
    roots = (
        getattr(output, "grad_fn", None) or getattr(output, "node", None) for output in outputs
    )
    nodes: list[Any] = list(filter(None, roots))
    seen = set(nodes)
    for node in nodes:
        found = dict.fromkeys(n for n, _ in node.next_functions if n is not None and n not in seen)
        seen.update(found)
        nodes += found
    leaves = [node for node in nodes if hasattr(node, "variable") and node.variable.numel()]
    return [leaf for leaf in leaves if isinstance(leaf.variable, torch.nn.Parameter)] or leaves


@contextlib.contextmanager
def corrupt_a_gradient(extension: Extension, fault: Fields, leaves: list[Any]) -> Iterator[None]:
    """It happens before the gradient is accumulated, and so before anything reduces it."""
    corrupted = []

    def corrupt(gradients: tuple[torch.Tensor | None]) -> tuple[torch.Tensor] | None:
        if gradients[0] is None:
            return None
        wrong = gradients[0].clone()
        local = getattr(wrong, "_local_tensor", wrong)
        extension.corrupt(local._values() if local.is_sparse else local, fault)
        corrupted.append(True)
        return (wrong,)

    with leaves[fault["salt"] % len(leaves)].register_prehook(corrupt):
        yield
    if not corrupted:
        extension.log_error("corrupt chose a gradient that backward left out; try another seed")

"""Matrix products that take an `out_dtype`, to keep the float32 sum of 16-bit terms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _with_result_type(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(*arguments: Any, out: Tensor | None = None, **factors: Any) -> Tensor:
        *tensors, result_type = arguments
        *addends, left, right = (tensor.dtype for tensor in tensors)
        widens = left in (torch.float16, torch.bfloat16) and result_type == torch.float32
        if left != right:
            raise RuntimeError(f"the matrices must have the same dtype, not {left} and {right}")
        if result_type != left and not widens:
            raise RuntimeError(
                f"out_dtype is {result_type}; expected {left}, or float32 for 16-bit matrices"
            )
        if any(addend not in (left, result_type) for addend in addends):
            raise RuntimeError(f"the addend is {addends[0]}; expected {left} or {result_type}")
        return product(*(tensor.to(result_type) for tensor in tensors), **factors, out=out)

    return kernel


TABLE: dict[str, Callable[..., Any]] = {
    f"aten::{name}.{overload}": _with_result_type(getattr(torch, name))
    for name in ("mm", "addmm", "bmm", "baddbmm")
    for overload in ("dtype", "dtype_out")
}

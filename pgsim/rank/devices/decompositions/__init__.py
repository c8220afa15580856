"""Kernels for the device's operators that have no CPU kernel."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch

from pgsim.native.extension import Extension
from pgsim.rank.devices.decompositions import (
    attention,
    batch_norm,
    packed_attention,
    products,
    recurrent,
)
from pgsim.rank.devices.decompositions.unsimulated import Unsimulated

# Those that torch has no decomposition for.
TABLE: dict[str, Callable[..., Any]] = {
    **attention.TABLE,
    **batch_norm.TABLE,
    **packed_attention.TABLE,
    **products.TABLE,
    **recurrent.TABLE,
}

# Its registrations last as long as it does.
_library = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]


def decompose(names: Iterable[str], device: str, extension: Extension) -> None:
    key = torch._C._dispatch_key_for_device(device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns when a kernel is replaced.
        for name in names:
            _library.impl(name, _kernel(name, device, extension), key)  # type: ignore[no-untyped-call]


def _kernel(name: str, device: str, extension: Extension) -> Callable[..., object]:
    """Our decomposition, or torch's, or an error."""

    def kernel(*args: object, **kwargs: object) -> object:
        from torch._decomp import decomposition_table

        if name in TABLE:
            try:
                with torch.autocast(device, enabled=False):
                    return TABLE[name](*args, **kwargs)
            except Unsimulated as feature:
                extension.log_unsimulated(refused := f"{name} with {feature}")
                raise NotImplementedError(f"pgsim does not simulate {refused}") from None
        packet, _, overload = name.removeprefix("aten::").partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        if operator not in decomposition_table:
            extension.log_unsimulated(name)
            raise NotImplementedError(f"pgsim does not simulate {name}: it has no CPU kernel")
        return decomposition_table[operator](*args, **kwargs)

    return kernel

"""Steers torch's choice of a flash attention to the one that pgsim has a decomposition for."""

import functools
import sys
from typing import Any

import torch

from pgsim.rank.importing import once_imported
from pgsim.record import events
from pgsim.record.log import is_in_a_job, log

_VARLEN = "torch.nn.attention.varlen"


def keep_to_built_in_flash_attention() -> None:
    from torch.nn.attention import register_flash_attention_impl

    # Each would load a CUDA extension.
    for name in ("FA3", "FA4"):
        register_flash_attention_impl(name, register_fn=functools.partial(_pass_over, name))
    once_imported(_VARLEN, _choose_flash_for_packed_sequences)


def _pass_over(name: str) -> None:
    if is_in_a_job():
        log(events.Note(text=f"flash attention ran as plain operators, and {name} was not loaded"))


def _choose_flash_for_packed_sequences() -> None:
    """`varlen_attn` has no portable path to take while the fused kernels are switched off."""
    varlen: Any = sys.modules[_VARLEN]
    varlen._should_use_cudnn = lambda _: False
    # torch 2.14 pays no heed to the switches.
    if (select := getattr(varlen, "_select_backend", None)) is None:
        return

    def select_backend(*args: Any, **kwargs: Any) -> Any:
        # pgsim leaves this switch on, so it is off only inside the job's own `sdpa_kernel`.
        if torch._C._get_overrideable_sdp_enabled():
            return varlen._FLASH_ATTENTION_BACKEND
        return select(*args, **kwargs)

    varlen._select_backend = select_backend

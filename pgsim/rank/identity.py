"""The rank and the world size that a call of `init_process_group` asks for."""

import contextlib
import inspect
import os
from typing import Any

import torch.distributed as dist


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

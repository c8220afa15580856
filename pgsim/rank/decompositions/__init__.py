"""CUDA operators that have neither a CPU kernel nor a decomposition in torch."""

from collections.abc import Callable
from typing import Any

from pgsim.rank.decompositions import attention, batch_norm, recurrent

TABLE: dict[str, Callable[..., Any]] = {**attention.TABLE, **batch_norm.TABLE, **recurrent.TABLE}

"""The interface of InternEvo's `internlm.utils.timeout`, on pgsim's guard.

As there, the environment is read once, at import.
"""

import functools
import logging
import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import ParamSpec, TypeVar

from pgsim.base import values
from pgsim.base.values import parse_option
from pgsim.guard.deadline import timeout

P = ParamSpec("P")
R = TypeVar("R")

_NAMED_LIMITS = {
    "record_current_batch_training_metrics": 10,
    "load_new_batch": 20,
    "initialize_model": 60,
    "initialize_optimizer": 60,
    "optim_step": 60,
    "build_valid_loader_with_data_type": 120,
    "initialize_distributed_env": 240,
    "nopp_forward_backward_step": 360,
    "build_train_loader_with_data_type": 600,
    "interleaved_forward_backward_step": 600,
    "nointerleaved_forward_backward_step": 600,
    "save_checkpoint": 1200,
}
_IS_ENABLED = "INTERNLM_ENABLE_TIMEOUT" in os.environ

LLM_NCCL_TIMEOUT = timedelta(seconds=1800)
if _IS_ENABLED:
    os.environ["NCCL_ASYNC_ERROR_HANDLING"] = "1"
    LLM_NCCL_TIMEOUT = timedelta(
        seconds=parse_option("NCCL_TIMEOUT", os.environ.get("NCCL_TIMEOUT", 60), values.duration)
    )


def llm_timeout(
    seconds: float = 0, func_name: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """While InternEvo's table is enabled, a name in it takes its limit from there.

    Any other call has the limit that it gives, where zero means none.
    """
    if seconds != 0:
        timeout(seconds)  # It refuses a bad limit.

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = func_name or function.__name__
        limit = _NAMED_LIMITS.get(name, seconds) if _IS_ENABLED else seconds
        guarded = timeout(limit, name)(function) if limit > 0 else function

        @functools.wraps(function)
        def logged(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return guarded(*args, **kwargs)
            except TimeoutError:
                logging.getLogger("pgsim").exception(
                    "%s timed out on %s", name, socket.gethostname()
                )
                raise

        return logged

    return decorate


class Timeout(timeout):
    def __init__(self, seconds: float = 1, error_message: str = "Timeout") -> None:
        super().__init__(seconds, error_message)

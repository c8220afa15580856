"""`pgsim.timeout`, and the names that InternEvo's module of that name has."""

from typing import Any

from pgsim.guard.deadline import timeout

__all__ = ["timeout"]


def __getattr__(name: str) -> Any:
    """InternEvo's names. They read the environment, so only their users load them."""
    if name not in ("llm_timeout", "LLM_NCCL_TIMEOUT", "Timeout"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pgsim.guard import internevo

    return getattr(internevo, name)

"""Runs torch's functions inside a context, for events that torch has no hook for."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from pgsim.vendors import FRAMEWORK_MODULES

_DISTRIBUTED = tuple(f"{module}.distributed" for module in FRAMEWORK_MODULES)


def around(owner: Any, name: str, context: Callable[..., AbstractContextManager[None]]) -> None:
    """`context` gets the call's arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        with context(*args, **kwargs):
            return original(*args, **kwargs)

    setattr(owner, name, wrapped)
    # torch's own modules have imported it by name.
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(_DISTRIBUTED) and vars(module).get(name) is original:
            setattr(module, name, wrapped)

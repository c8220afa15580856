"""Moves what pgsim does at an optimizer's step from a graph's capture to each of its replays."""

import weakref
from collections.abc import Callable
from typing import Any

from pgsim.native.extension import Extension


def optimizer_hook(extension: Extension, action: Callable[[Any], None]) -> Callable[..., None]:
    """`action` gets the optimizer."""

    def hook(optimizer: Any, *_: object) -> None:
        if not extension.is_capturing():
            action(optimizer)
            return
        # The collector cannot see into a graph, so a cycle through it would never be freed.
        alive = weakref.ref(optimizer)
        extension.at_each_replay(lambda: action(held) if (held := alive()) else None)

    return hook

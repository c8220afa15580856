"""Tells a rank from a helper process that it starts, such as that of `async_save`."""

import os

from pgsim.native.extension import Extension
from pgsim.rank.witness import ancestors


class RankHolders:
    """The processes of the job that are in a default group now."""

    def __init__(self, extension: Extension) -> None:
        self._extension = extension

    def hold(self, world_size: int) -> None:
        """Zero means that this process has left its group."""
        self._extension.set_counter(f"world/{os.getpid()}", world_size)

    def is_helper(self, world_size: int) -> bool:
        """A process in a smaller group, as a test may be, can still start a job of its own."""
        if os.environ.get("PGSIM_LAUNCHED", "").endswith(f"@{os.getpid()}"):
            return False
        return any(self._extension.counter(f"world/{pid}") >= world_size for pid in ancestors())

"""Tells a rank from a helper process that it starts, such as that of `async_save`."""

import os

from pgsim.native.extension import Extension
from pgsim.rank.recording.witness import ancestors, is_launched
from pgsim.record.counters import Count


class RankHolders:
    """The processes of the job that are in a default group now."""

    def __init__(self, extension: Extension) -> None:
        self._extension = extension

    def hold(self, world_size: int) -> None:
        """Zero means that this process has left its group."""
        self._extension.set_counter(Count.WORLD.of(os.getpid()), world_size)

    def is_helper(self, world_size: int) -> bool:
        """A process in a smaller group, as a test may be, can still start a job of its own."""
        if is_launched():
            return False
        return any(
            self._extension.counter(Count.WORLD.of(pid)) >= world_size for pid in ancestors()
        )

"""Puts a rank's calls and steps into its trace, and names their groups and source lines."""

import contextlib
import functools
import itertools
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

from pgsim.rank.identity import identity_given_to_init
from pgsim.rank.recording import witness
from pgsim.rank.recording.exceptions import failed_assertion
from pgsim.rank.recording.helpers import RankHolders
from pgsim.rank.recording.weights import WeightWatcher
from pgsim.rank.simulation import Simulation
from pgsim.rank.wrapping import around
from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.log import log, own_run

_MAX_GROUPS = 8192
_MAX_SOURCE_LINES = 2048
# Of the processes that take one rank, this many of the first and of the last keep their traces.
_TRACES_KEPT = 8

_is_framework = functools.lru_cache(maxsize=4096)(witness.is_framework)


class Recorder:
    def __init__(self, simulation: Simulation, holders: RankHolders) -> None:
        self._extension, self._holders = simulation.extension, holders
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        self._extension.trace_collectives(self._place_call)
        WeightWatcher(simulation)
        around(distributed_c10d, "init_process_group", self._joining)
        around(distributed_c10d, "destroy_process_group", self._leaving)
        around(distributed_c10d, "_new_process_group_helper", self._making_group)
        around(distributed_c10d, "monitored_barrier", self._in_monitored_barrier)

    def _forget(self) -> None:
        self._is_open = False
        self._is_unwinding = False
        self._opening = threading.Lock()  # Ranks may be threads of one process.
        self._classes: set[str] = set()
        self._world: int | None = None
        self._groups: dict[tuple[str, int], int] = {}
        self._sites: dict[tuple[str, str, str, int, int, bool], int] = {}
        self._group_numbers, self._site_numbers = itertools.count(1), itertools.count(1)

    def _place_call(
        self, op: str, dtype: str, group: str, on_host: int, device: int
    ) -> tuple[int, int]:
        if (error := sys.exc_info()[1]) is not None or self._is_unwinding:
            self._follow_assertion(error)
        if (number := self._groups.get((group, on_host))) is None:
            number = self._groups[group, on_host] = self._number_group(group, on_host)
        return number, self._site_of(op, dtype, device)

    def _follow_assertion(self, error: BaseException | None) -> None:
        """A call in a `finally` block may never return, and no hook would then see the failure."""
        if error is not None and failed_assertion(error) is not None:
            self._is_unwinding |= witness.log_exception(error, uncaught=False)
        elif self._is_unwinding:
            self._is_unwinding = False
            log(events.Unwound())

    def _number_group(self, name: str, on_host: int) -> int:
        world = distributed_c10d._world
        for group, its_name in list(world.pg_names.items()):
            if its_name == name and (ranks := world.pg_group_ranks.get(group)):
                self._log_classes(group)
                members = sorted(ranks, key=ranks.__getitem__)
                return self._log_group(f"{name}/{on_host}", group.group_desc, name, members)
        return 0

    def _log_classes(self, group: Any) -> None:
        backends = map(group._get_backend, group._device_types)
        for name in {
            type(getattr(one, "wrapped_pg", one)).__name__ for one in backends
        } - self._classes:
            self._classes.add(name)
            log(events.Backend(name=name))

    def _log_group(self, key: str, description: str, name: str, members: list[int]) -> int:
        if (number := next(self._group_numbers)) > _MAX_GROUPS:
            return 0
        label = name if description in ("", "undefined") else description
        span = [members[0], members[-1] + 1, members[1] - members[0]] if members[1:] else None
        if span and span[2] > 0 and members == list(range(*span)):
            log(events.TracedGroup(number, key, label, [], span))
        else:
            log(events.TracedGroup(number, key, label, members))
        return number

    def _site_of(self, op: str, dtype: str, device: int = -1) -> int:
        main = witness.Launcher.training_thread or threading.main_thread().ident or 0
        frame = _own_frame(sys._getframe())
        is_second_thread = frame is not None and threading.get_ident() != main
        # Autograd's threads have no frames, and work for the thread that called backward.
        frame = frame or _own_frame(sys._current_frames().get(main))
        file, line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        key = (op, dtype, file, line, device, is_second_thread)
        if key not in self._sites and len(self._sites) >= _MAX_SOURCE_LINES:
            key = (op, dtype, file := "", 0, device, is_second_thread)
        if key not in self._sites:
            self._sites[key] = next(self._site_numbers)
            log(
                events.Site(
                    number=self._sites[key],
                    op=op,
                    dtype=dtype,
                    source=f"{file}:{line}" if file else "",
                    device=device,
                    second_thread=is_second_thread,
                )
            )
        return self._sites[key]

    def _open(self, rank: int) -> None:
        witness.watch_this_process()
        earlier = self._extension.count(Count.TRACES.of(rank)) - 1
        slot = earlier if earlier < _TRACES_KEPT else _TRACES_KEPT + earlier % _TRACES_KEPT
        path = own_run().calls_of(rank, slot)
        log(events.Trace(path.name))
        self._extension.open_trace(bytes(path))
        self._is_open = True

    @contextlib.contextmanager
    def _joining(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        identity = None if dist.is_initialized() else identity_given_to_init(*args, **kwargs)
        if identity is None or self._holders.is_helper(identity[1]):
            yield
            return
        rank, size = identity
        with self._opening:
            if not self._is_open:
                self._open(rank)
        log(events.Joining(rank=rank, world_size=size))
        self._groups.clear()
        self._extension.restart_steps()
        self._world = self._log_group("world", "the job", "", list(range(size)))
        with self._in_host_call(self._world, "init_process_group"):
            yield

    @contextlib.contextmanager
    def _leaving(self, group: Any = None, *_: object, **__: object) -> Iterator[None]:
        # It may block for good, and then no hook would see the exception that led here.
        is_unwinding = witness.log_exception(sys.exc_info()[1], uncaught=False)
        world = self._world if group in (None, dist.group.WORLD) else None
        # A launcher that gives up on a rank makes this call too, which says nothing of the rank.
        if witness.Launcher.training_thread not in (None, threading.get_ident()):
            world = None
        with self._in_host_call(world, "destroy_process_group"):
            yield
        if is_unwinding:
            log(events.Unwound())

    def _making_group(
        self,
        group_size: int,
        group_rank: int | None,
        global_ranks_in_group: list[int],
        backend: object,
        store: object,
        group_name: str,
        *_: object,
        **options: Any,
    ) -> contextlib.AbstractContextManager[None]:
        """All ranks must pass the same list, so those that are not on it record it too."""
        name, ranks = str(group_name), [int(rank) for rank in global_ranks_in_group]
        if self._world is None or not ranks:
            return contextlib.nullcontext()
        group = 0
        if group_rank is not None:
            group = self._log_group(f"{name}/new", options.get("group_desc") or "", name, ranks)
        # A name that is no number is a hash, for which only the members come.
        ordinal = int(name) if name.isdecimal() and len(name) < 10 else 0
        return self._in_host_call(group, "new_group", ordinal, zlib.crc32(repr(ranks).encode()))

    def _in_monitored_barrier(
        self, group: Any = None, *_: object, **__: object
    ) -> contextlib.AbstractContextManager[None]:
        """It goes round the dispatcher, where all other collectives are seen."""
        name = getattr(group or dist.group.WORLD, "group_name", None)
        number = name and self._place_call("monitored_barrier", "", name, True, -1)[0]
        return self._in_host_call(number or None, "monitored_barrier")

    @contextlib.contextmanager
    def _in_host_call(
        self, group: int | None, op: str, seq: int = 0, digest: int = 0
    ) -> Iterator[None]:
        if group is None:
            yield
            return
        call = self._extension.HostCall(group, self._site_of(op, ""), seq, digest)
        succeeded = False
        try:
            yield
            succeeded = True
        finally:
            call.end(succeeded)


def _own_frame(frame: FrameType | None) -> FrameType | None:
    while frame is not None and _is_framework(frame.f_code.co_filename):
        frame = frame.f_back
    return frame

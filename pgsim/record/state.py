"""A job's events and counters, as read at one time."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar, cast

from pgsim.base.secrets import Secrets
from pgsim.record.counters import Count, Counters, create_counters, read_counters
from pgsim.record.events import AttemptKeeper, Event, Keeper, Scheduler
from pgsim.record.folder import RunFolder
from pgsim.record.log import read_events

E = TypeVar("E", bound=Event)
T = TypeVar("T")

_FREE_TEXT = {"message", "traceback", "assertion", "text", "label", "detail", "path", "new_path"}


@dataclass(frozen=True)
class JobState:
    events: list[Event]
    """In the order in which they happened."""
    counters: Counters = field(default_factory=Counters)
    start_ns: int = 0

    @functools.cached_property
    def _by_kind(self) -> dict[type[Event], list[Event]]:
        kinds: dict[type[Event], list[Event]] = {}
        for event in self.events:
            kinds.setdefault(type(event), []).append(event)
        return kinds

    def all(self, kind: type[E]) -> list[E]:
        return cast(list[E], self._by_kind.get(kind, []))

    @property
    def keeper(self) -> int | None:
        return next((event.pid for event in self.all(Keeper)), None)

    @functools.cached_property
    def peak_bytes(self) -> dict[int, int]:
        """By process, on its fullest device."""
        peaks = sorted(self.counters.by_keys(Count.PEAK_BYTES).items(), key=lambda pair: pair[1])
        return {pid: size for (pid, _), size in peaks}

    @functools.cached_property
    def schedulers(self) -> set[int]:
        return {event.pid for event in self.all(Scheduler)}

    @property
    def keeper_of_attempt(self) -> int | None:
        return next((event.pid for event in reversed(self.all(AttemptKeeper))), self.keeper)

    def seconds(self, event: Event) -> float:
        """Since the job started. In format 1 the keeper's event has no time."""
        return ((event.time or self.start_ns) - self.start_ns) / 1e9

    def hiding(self, secrets: Secrets) -> "JobState":
        """Whatever is then made from the events holds no secret, not even in part."""

        def hidden(event: Event) -> Event:
            texts = {key: secrets.hide_in(vars(event)[key]) for key in _FREE_TEXT & {*vars(event)}}
            return dataclasses.replace(event, **texts) if texts else event

        return dataclasses.replace(self, events=list(map(hidden, self.events)))


def distinct(items: Iterable[T]) -> list[T]:
    """In the order in which they first come."""
    return list(dict.fromkeys(items))


def create_state(folder: RunFolder) -> None:
    for path in (folder.events, folder.whole_mark, folder.stacks):
        path.touch()
    create_counters(folder.counters)


def read_state(folder: RunFolder) -> JobState:
    """As much as there is, for the folder may have been cut short."""
    events = read_events(folder)
    start_ns = next((event.time for event in events if event.time), 0)
    with contextlib.suppress(OSError, ValueError, KeyError):
        start_ns = json.loads(folder.job_file.read_bytes())["start_ns"]
    return JobState(events, read_counters(folder.counters), start_ns)

"""The traits of a fault kind. Code outside the catalogue asks these, and never a kind's name."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pgsim.faults.keys import TRIGGER_KEYS, Key, Reasons


class Acts(enum.Enum):
    """How a fault takes hold."""

    BY_EFFECT = "by_effect"
    """Through the function that is registered under the kind's name."""
    UNDER_CALL = "under_call"
    """The same, but at a collective only once that is in flight."""
    IN_CALL = "in_call"
    """Its keys alone say how the call is held, failed or damaged."""
    INSTEAD_OF_CALL = "instead_of_call"


class Then(enum.IntEnum):
    """What becomes of the thread. Faults that fire together act in this order, so that all do."""

    GOES_ON = enum.auto()
    BLOCKS = enum.auto()
    IS_KILLED = enum.auto()
    EXITS = enum.auto()
    RAISES = enum.auto()


@dataclass(frozen=True)
class Kind:
    name: str
    effect: str
    own_keys: tuple[Key, ...] = ()
    trigger: str | None = None
    """The moment at which it always fires, if there is one."""
    acts: Acts = Acts.BY_EFFECT
    then: Then = Then.GOES_ON
    breaks: Literal["rank", "link", "host", "store", "job"] = "rank"
    interrupts: bool = False
    """Whether it can act while the rank's own threads are busy or blocked."""
    needs_device_in_use: bool = False
    changes_data: bool = False
    awaits: str | None = None
    """What the rank must write before the fault has acted. Its effect then confirms it."""
    conflict: Callable[[Mapping[str, object]], str | None] = lambda _: None
    """Says what is wrong with these values together, if anything is."""
    lacking: Reasons = field(default_factory=dict)
    in_workers: Literal["inside", "anywhere"] | None = None
    """Whether it can strike a worker, and whether only at a moment of that worker's own."""
    helper: Path | None = None
    """A Python program that its effect runs."""
    derive: Callable[[Mapping[str, Any]], Mapping[str, object]] = lambda _: {}
    """More fields for its effect, from the values that were given."""
    variant: Callable[[Mapping[str, object]], "Kind | None"] = lambda _: None
    """The traits that it has in place of these with those values, if they differ."""

    @property
    def keys(self) -> dict[str, Key]:
        return {key.name: key for key in (*TRIGGER_KEYS, *self.own_keys)}

    @property
    def job_wide(self) -> bool:
        """Whether it fires for all ranks at once."""
        return self.breaks != "rank"

    @property
    def needs_torch(self) -> bool:
        """Whether it cannot act in a call that the job makes straight to NCCL or HCCL."""
        return self.acts in (Acts.UNDER_CALL, Acts.INSTEAD_OF_CALL) or self.then is Then.RAISES

"""The counters that all processes of a job map. csrc/core/record is the other side."""

import contextlib
import enum
import os
import struct
from dataclasses import dataclass, field
from pathlib import Path

from pgsim.record.file_header import COUNTERS, header, open_body

_SLOT = struct.Struct("56sq")
_SLOTS = 1 << 17


class Count(enum.Enum):
    """Those that Python uses. Each is kept by the keys that its comment gives."""

    CONTEXTS = "contexts"
    STORE_SERVERS = "store_servers"
    FIRED = "fired"  # A fault's index.
    DRAWN = "drawn"  # A fault's index and a rank, as are the next two.
    MATCHED = "matched"
    CHOSEN = "chosen"
    STEPS = "steps"  # A rank, as are the next three.
    COLLECTIVES = "collectives"
    SEQ = "seq"
    TRACES = "traces"
    IN_FLIGHT = "in_flight"  # A process, as are the next two.
    AWAITS_WATCHDOG = "awaits_watchdog"
    WORLD = "world"
    POWER_LOST_AT = "power_lost_at"  # A host.
    RACES = "races"  # The key of a pair of stacks.
    PEAK_BYTES = "peak_bytes"  # A process and a device.

    def of(self, *keys: int) -> str:
        """The name of one counter."""
        return "/".join([self.value, *map(str, keys)])


def outage_of_host(host: int) -> str:
    return f"host/{host}"


@dataclass(frozen=True)
class Counters:
    by_name: dict[str, int] = field(default_factory=dict)

    def get(self, count: Count, *keys: int) -> int:
        return self.by_name.get(count.of(*keys), 0)

    def by_keys(self, count: Count) -> dict[tuple[int, ...], int]:
        split = ((name.split("/"), value) for name, value in self.by_name.items())
        return {
            tuple(map(int, keys)): value for (kind, *keys), value in split if kind == count.value
        }


def create_counters(path: Path) -> None:
    with path.open("wb") as file:
        # Each slot that is taken makes room for the next.
        file.write(header(COUNTERS) + bytes(_SLOT.size))
        file.truncate(_size_with(_SLOTS))


def _size_with(slots: int) -> int:
    return len(header(COUNTERS)) + slots * _SLOT.size


def read_counters(path: Path) -> Counters:
    """As many as there are, for the file may have been cut short."""
    by_name = {}
    with contextlib.suppress(OSError), open_body(path, COUNTERS) as file:
        while len(slot := file.read(_SLOT.size)) == _SLOT.size and slot[0]:
            name, value = _SLOT.unpack(slot)
            by_name[name.rstrip(b"\0").decode(errors="replace")] = value
    return Counters(by_name)


def trim_counters(path: Path) -> None:
    """Call once every process has ended. The rest is a hole, which a copy would fill."""
    with contextlib.suppress(OSError):
        os.truncate(path, _size_with(len(read_counters(path).by_name)))

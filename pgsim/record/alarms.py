"""The lines in which a backend's own threads say that a rank, or its peer, has waited too long."""

import re
from collections.abc import Iterator
from pathlib import Path

from pgsim.record.history import IncidentKind
from pgsim.record.output import pieces_of
from pgsim.vendors import VENDORS

_TIMEOUTS = ["Watchdog caught collective operation timeout"]
_TIMEOUTS += [pattern for vendor in VENDORS for pattern in vendor.timeout_messages]
ALARMS: dict[IncidentKind, str] = {
    "timeout": "|".join(_TIMEOUTS),
    "dump_signal": "(?:Received a|Observed flight recorder) dump signal",
    "stuck_watchdog": "watchdog got stuck for",
    "watchdog_error": "watchdog thread terminated with exception",
}
_PATTERNS = {kind: re.compile(f"(?:{start}).*".encode()) for kind, start in ALARMS.items()}


def alarms_in(path: Path) -> Iterator[tuple[int, IncidentKind, str]]:
    """The time, the kind and the text of each."""
    for piece in pieces_of(path):
        for kind, pattern in _PATTERNS.items() if piece.is_native else ():
            if found := pattern.search(piece.data):
                yield piece.time_ns, kind, found[0][:300].decode(errors="replace")
                break

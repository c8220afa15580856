"""Points out a call that was made in an unusual way, which is often why it went wrong."""

import itertools
from collections.abc import Iterator

from pgsim.diagnosis.findings import at
from pgsim.record.calls import Call
from pgsim.record.history import Round

_CALLS_LOOKED_BACK = 8


def remarks_on(round_: Round, calls: list[Call]) -> str:
    """A clause to add to a summary, or nothing. What the job did comes before what it met."""
    remarks = itertools.chain(
        (remark for call in calls for remark in _remarks_on(round_, call)),
        (_remark_on_connecting(call) for call in calls if call.connecting),
    )
    return next((f"; {remark}" for remark in remarks), "")


def _remark_on_connecting(call: Call) -> str:
    return f"rank {call.rank} was blocked connecting, as at any first call of a kind or to a peer"


def _remarks_on(round_: Round, call: Call) -> Iterator[str]:
    own = [c for c in round_.members[call.rank].calls if not c.is_on_host]
    usual = next((c.device for c in own if c.group == call.group and c.device >= 0), -1)
    if call.device not in (-1, usual) and usual >= 0:
        yield (
            f"rank {call.rank} called it on device {call.device}, but its communicator is on "
            f"device {usual}"
        )
    recent = [c for c in own if c.issued <= call.issued][-_CALLS_LOOKED_BACK:]
    if any(not c.is_from_second_thread for c in own):
        for other in reversed(recent):
            if other.is_from_second_thread:
                what = other.site.op + at(other.site.source)
                yield f"rank {call.rank} called {what} from a second thread"

"""Names the failures that come of a store that outlives an attempt, as torchrun's does."""

from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.failures import describe_incident, first_incident
from pgsim.diagnosis.findings import Finding
from pgsim.record.history import Round

STALE_STORE = Cause("stale_store", bug="a restart finds a stale store")

_FIX = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 gives each of torchrun's attempts a new store"


def find_stale_state(round_: Round) -> Finding | None:
    if not (found := round_.incidents("stale_id") or round_.incidents("stale_signal")):
        return None
    first = found[0][0]
    text = describe_incident(first, sorted({member.rank for _, member in found}))
    if first.kind == "stale_id":
        text += ", and could not connect"
    else:
        text += ", and dumped over that attempt's dumps"
        if aborted_at := _abort_after_stale_signal(round_):
            text += f"; torch aborted the healthy job {aborted_at - first.time:.0f} s later"
    return Finding(STALE_STORE, f"{text}. {_FIX}", [], first.time)


def has_ended_the_round(round_: Round, alarm: float) -> bool:
    times = [incident.time for incident, _ in round_.incidents("stale_id")]
    return alarm in (*times, _abort_after_stale_signal(round_))


def _abort_after_stale_signal(round_: Round) -> float | None:
    ends = (first_incident(member) for _, member in round_.incidents("stale_signal"))
    return min((end.time for end in ends if end and end.text == "SIGABRT"), default=None)

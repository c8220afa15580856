"""Finds a round that ended because its ranks could not get what they needed from the store."""

from pgsim.diagnosis.causes import Cause
from pgsim.diagnosis.failures import describe_incident, first_incident
from pgsim.diagnosis.findings import Finding
from pgsim.record.history import Round

STORE = Cause("store", is_direct=True, is_wait=True, bug="a wait for the store fails")


def find_failed_store_wait(round_: Round) -> Finding | None:
    """For a round in which no rank is seen to have failed by itself, or to have held another up."""
    firsts = [(first_incident(member), member.rank) for member in round_.members.values()]
    incident, rank = min(((i, rank) for i, rank in firsts if i), default=(None, -1))
    if incident is None or incident.origin != "store":
        return None
    text = f"the store did not answer, or nobody set the key: {describe_incident(incident, [rank])}"
    return Finding(STORE, text, [], incident.time)

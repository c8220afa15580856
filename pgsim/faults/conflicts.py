"""Keys that are each valid, and make no sense together. Each check says what is wrong, or None."""

from collections.abc import Mapping

from pgsim.faults.keys import COLLECTIVE_KEYS, FILE_KEYS
from pgsim.faults.kind import Kind, Then

Given = Mapping[str, object]


def host_is_missing(given: Given) -> str | None:
    return None if "host" in given else "host is missing; add host=1 or host=0,2"


def lasts_but_is_not_lost(given: Given) -> str | None:
    if "for" in given and given.get("code") != "lost":
        return "for needs code=lost; any other device error ends with its process"
    return None


def gradient_is_at_a_collective(given: Given) -> str | None:
    elsewhere = given.keys() & COLLECTIVE_KEYS or given.get("phase", "backward") != "backward"
    if given.get("in") == "gradient" and elsewhere:
        return (
            "in=gradient acts in backward, not at a collective; leave out op, group, seq and "
            "phase, or use in=input"
        )
    return None


def call_needs_no_room(given: Given) -> str | None:
    if given.get("code") in ("full", "quota") and given.get("io") in ("read", "remove"):
        return f"io={given['io']} needs no room on the disk; expected code=io or code=stale"
    return None


def cannot_act_there(kind: Kind, given: Given) -> str | None:
    """For every kind."""
    is_at_a_file = kind.trigger == "file" or bool(given.keys() & FILE_KEYS)
    if is_at_a_file and (kind.trigger not in (None, "file") or kind.then is Then.RAISES):
        return (
            f"{kind.name} cannot act at a call on a file; leave out io and path, or use a kind "
            "such as io_error, kill or stall"
        )
    if is_at_a_file and given.keys() & COLLECTIVE_KEYS:
        return "a call on a file is no collective; leave out op, group and seq"
    if given.get("process") != "worker" or is_at_a_file:
        return None
    if not kind.in_workers:
        return f"{kind.name} cannot act on a worker; expected kill, stall, exit, raise or io_error"
    is_inside = "call" in given and not given.keys() & COLLECTIVE_KEYS
    if kind.in_workers == "inside" and not is_inside:
        return (
            f"{kind.name} has to act inside the worker; name a function that it runs, such as "
            "call=__getitem__"
        )
    return None

"""Says how close a fault came to firing on a rank."""

from fnmatch import fnmatchcase

from pgsim.base.words import counted
from pgsim.faults.plan import Plan
from pgsim.faults.spec import Fault
from pgsim.record import events
from pgsim.record.counters import Count
from pgsim.record.processes import rank_results
from pgsim.record.state import JobState, distinct

_NO_MOMENT = {
    "boundary": "rank {rank} started no step that matched all the keys",
    "phase": "rank {rank} never entered the phase when the other keys matched",
    "call": "rank {rank} never called it when the other keys matched",
    "gradient": "rank {rank} computed no gradient that matched all the keys",
    "comm_init": "rank {rank} created no communicator that matched all the keys",
    "timer": "rank {rank} was not running",
}


def missed_ranks(plan: Plan, index: int, state: JobState) -> list[int]:
    """Those that the fault names, and did not fire on."""
    struck = {event.rank for event in state.all(events.Fired) if event.fault == index}
    missed = sorted(set(_ranks_named(plan, index, state)) - struck)
    if plan.faults[index].kind.job_wide:
        return [] if struck else missed[:1]
    return missed


def was_only_unlucky(index: int, rank: int, state: JobState) -> bool:
    """Whether the rank had its chances at `p`, and none came up."""
    counters = state.counters
    return bool(counters.get(Count.DRAWN, index, rank)) and not counters.get(
        Count.MATCHED, index, rank
    )


def _ranks_named(plan: Plan, index: int, state: JobState) -> list[int]:
    fault = plan.faults[index]
    world_size = max((event.world_size for event in state.all(events.Rank)), default=1)
    ranks = range(world_size) if isinstance(fault.ranks, str) else fault.ranks
    if "host" not in fault.values or (fault.kind.job_wide and fault.trigger != "file"):
        return list(ranks)
    placed = {(event.rank, event.host) for event in state.all(events.Placed)}
    return [rank for rank in ranks if any((rank, host) in placed for host in fault.values["host"])]


def explain_miss(plan: Plan, index: int, rank: int, state: JobState) -> str:
    fault = plan.faults[index]
    joined = sorted({event.rank for event in state.all(events.Rank)})
    if rank not in joined:
        others = f"the ranks that did are {', '.join(map(str, joined))}" if joined else "none did"
        return f"rank {rank} never joined a process group; {others}"

    wanted, counters = fault.values, state.counters
    if counters.get(Count.CHOSEN, index, rank):
        if wanted.get("process") == "worker":
            return f"rank {rank} had no worker when the other keys matched"
        if fault.kind.awaits:
            return f"it was in place on rank {rank}, which wrote no {fault.kind.awaits}"
        return (
            f"it matched on rank {rank}, but the call was refused or cut short before it could act"
        )
    if matched := counters.get(Count.MATCHED, index, rank):
        return f"rank {rank} matched {counted(matched, 'time')}, and nth is {wanted.get('nth', 1)}"
    if drawn := counters.get(Count.DRAWN, index, rank):
        return f"rank {rank} had {counted(drawn, 'chance')} at p={wanted.get('p')}"
    if (attempts := sum(r.rank == rank for r in rank_results(state))) < wanted.get("attempt", 0):
        return f"rank {rank} had {counted(attempts, 'attempt')}"
    after = wanted.get("after")
    if (first := fault.predecessor) and not counters.get(Count.FIRED, plan.index_of_id[first]):
        return f"it comes after {first}, which never fired"
    if wanted.get("step", 0) > (steps := counters.get(Count.STEPS, rank)):
        return f"rank {rank} ran {counted(steps, 'step')}"
    if reason := _explain_place(fault, rank, state):
        return reason
    if fault.trigger == "collective":
        reason = _explain_at_collective(fault, rank, state)
    elif fault.trigger == "file":
        reason = _explain_at_file(fault, rank, state)
    else:
        reason = _NO_MOMENT[fault.trigger].format(rank=rank)
    if isinstance(after, float):
        return f"{reason} after {after}s"
    return f"{reason} after {after}" if after else reason


def _explain_place(fault: Fault, rank: int, state: JobState) -> str | None:
    call, phase = fault.values.get("call"), fault.values.get("phase")
    was_called = any(e.rank == rank and e.call == call for e in state.all(events.Call))
    if not was_called and any(e.call == call for e in state.all(events.CallOutsideRanks)):
        return (
            f"{call} ran only in a process that is no rank, such as a DataLoader worker, and not "
            f"in rank {rank} itself; add process=worker"
        )
    if phase and not any(e.rank == rank and e.phase == phase for e in state.all(events.Phase)):
        return f"rank {rank} never entered the phase {phase}"
    return f"rank {rank} never called {call}" if call and not was_called else None


def _explain_at_file(fault: Fault, rank: int, state: JobState) -> str:
    wanted, owners = fault.values, {r.pid for r in rank_results(state) if r.rank == rank}
    io = wanted.get("io", "write" if fault.kind.trigger else "")
    paths = distinct(e.path for e in state.all(events.FileOpened) if e.owner in owners)
    if "path" in wanted and not any(fnmatchcase(path, wanted["path"]) for path in paths):
        others = f"; it wrote or read back {', '.join(paths[:3])}" if paths else ""
        return f"rank {rank} was not seen to use a file that matches {wanted['path']}{others}"
    return f"rank {rank} made no {io and io + ' '}call on a file that matched all the keys"


def _explain_at_collective(fault: Fault, rank: int, state: JobState) -> str:
    wanted, counters = fault.values, state.counters
    collectives = counters.get(Count.COLLECTIVES, rank)
    ops = distinct(event.op for event in state.all(events.Op) if event.rank == rank)
    groups = [(g.description, g.name) for g in state.all(events.Group) if g.rank == rank]
    if not collectives:
        return f"rank {rank} ran no collective on the simulated backend"
    if "op" in wanted and wanted["op"] not in ops:
        return f"rank {rank} never called {wanted['op']}; it called {', '.join(ops)}"
    if "group" in wanted and not any(wanted["group"] in group for group in groups):
        used = ", ".join(f"{text} (name {name})" for text, name in dict.fromkeys(groups))
        return f"rank {rank} never used the group {wanted['group']}; it used {used or 'none'}"
    if wanted.get("seq", 0) > counters.get(Count.SEQ, rank):
        return f"rank {rank} reached SeqNum {counters.get(Count.SEQ, rank)}"
    data = " and had data to corrupt that way" if fault.kind.changes_data else ""
    ran = counted(collectives, "collective")
    return f"rank {rank} ran {ran}, but none matched all the keys{data}"

"""Says how close a fault came to firing on a rank."""

from pgsim.faults.plan import Plan
from pgsim.faults.spec import Fault
from pgsim.job.ranks import rank_results
from pgsim.job.state import JobState
from pgsim.words import counted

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
    struck = set(state.distinct("fired", "rank", fault=index))
    missed = sorted(set(_ranks_named(plan, index, state)) - struck)
    if plan.faults[index].kind.job_wide:
        return [] if struck else missed[:1]
    return missed


def was_only_unlucky(index: int, rank: int, state: JobState) -> bool:
    """Whether the rank had its chances at `p`, and none came up."""
    counters = state.counters
    return bool(counters[f"drawn/{index}/{rank}"]) and not counters[f"matched/{index}/{rank}"]


def _ranks_named(plan: Plan, index: int, state: JobState) -> list[int]:
    fault = plan.faults[index]
    world_size = max(state.distinct("rank", "world_size"), default=1)
    ranks = range(world_size) if isinstance(fault.ranks, str) else fault.ranks
    if "host" not in fault.values or fault.kind.name == "host_down":
        return list(ranks)
    placed = {(event["rank"], event["host"]) for event in state.of_kind("placed")}
    return [rank for rank in ranks if any((rank, host) in placed for host in fault.values["host"])]


def explain_miss(plan: Plan, index: int, rank: int, state: JobState) -> str:
    fault = plan.faults[index]
    joined = sorted(state.distinct("rank", "rank"))
    if rank not in joined:
        others = f"the ranks that did are {', '.join(map(str, joined))}" if joined else "none did"
        return f"rank {rank} never joined a process group; {others}"

    wanted, counters = fault.values, state.counters
    if counters[f"chosen/{index}/{rank}"]:
        if fault.kind.name == "dump_stall":
            return f"it was in place on rank {rank}, which wrote no dump"
        return (
            f"it matched on rank {rank}, but the call was refused or cut short before it could act"
        )
    if matched := counters[f"matched/{index}/{rank}"]:
        return f"rank {rank} matched {counted(matched, 'time')}, and nth is {wanted.get('nth', 1)}"
    if drawn := counters[f"drawn/{index}/{rank}"]:
        return f"rank {rank} had {counted(drawn, 'chance')} at p={wanted.get('p')}"
    if (attempts := sum(r.rank == rank for r in rank_results(state))) < wanted.get("attempt", 0):
        return f"rank {rank} had {counted(attempts, 'attempt')}"
    after = wanted.get("after")
    if isinstance(after, str) and not counters[f"fired/{plan.index_of_id[after]}"]:
        return f"it comes after {after}, which never fired"
    if wanted.get("step", 0) > (steps := counters[f"steps/{rank}"]):
        return f"rank {rank} ran {counted(steps, 'step')}"
    if (
        "call" in wanted
        and state.of_kind("call_outside_ranks", call=wanted["call"])
        and not state.of_kind("call", rank=rank, call=wanted["call"])
    ):
        return (
            f"{wanted['call']} ran only in a process that is no rank, such as a DataLoader worker, "
            f"and not in rank {rank} itself"
        )
    for key, missing in (("phase", "never entered the phase"), ("call", "never called")):
        if key in wanted and wanted[key] not in state.distinct(key, key, rank=rank):
            return f"rank {rank} {missing} {wanted[key]}"
    reason = _explain_at_collective(fault, rank, state) if fault.trigger == "collective" else None
    return (reason or _NO_MOMENT[fault.trigger].format(rank=rank)) + (
        f" after {after}" + "s" * isinstance(after, float) if after else ""
    )


def _explain_at_collective(fault: Fault, rank: int, state: JobState) -> str:
    wanted, counters = fault.values, state.counters
    collectives = counters[f"collectives/{rank}"]
    ops = state.distinct("op", "op", rank=rank)
    groups = [(g["description"], g["name"]) for g in state.of_kind("group", rank=rank)]
    if not collectives:
        return f"rank {rank} ran no collective on the simulated backend"
    if "op" in wanted and wanted["op"] not in ops:
        return f"rank {rank} never called {wanted['op']}; it called {', '.join(ops)}"
    if "group" in wanted and not any(wanted["group"] in group for group in groups):
        used = ", ".join(f"{text} (name {name})" for text, name in dict.fromkeys(groups))
        return f"rank {rank} never used the group {wanted['group']}; it used {used or 'none'}"
    if wanted.get("seq", 0) > counters[f"seq/{rank}"]:
        return f"rank {rank} reached SeqNum {counters[f'seq/{rank}']}"
    data = " and had data to corrupt that way" * (fault.kind.name == "corrupt")
    ran = counted(collectives, "collective")
    return f"rank {rank} ran {ran}, but none matched all the keys{data}"

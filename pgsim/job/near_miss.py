"""Says how close a fault came to firing on a rank."""

from pgsim.faults.spec import Fault
from pgsim.job.state import JobState


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def explain_miss(fault: Fault, index: int, rank: int, state: JobState) -> str:
    joined = sorted(state.distinct("rank", "rank"))
    if rank not in joined:
        others = f"the ranks that did are {', '.join(map(str, joined))}" if joined else "none did"
        return f"rank {rank} never joined a process group; {others}"

    wanted, counters = fault.values, state.counters
    steps, collectives = counters[f"steps/{rank}"], counters[f"collectives/{rank}"]
    ops = state.distinct("op", "op", rank=rank)
    groups = [(g["description"], g["name"]) for g in state.of_kind("group", rank=rank)]
    if matched := counters[f"matched/{index}/{rank}"]:
        return f"rank {rank} matched {counted(matched, 'time')}, and nth is {wanted.get('nth', 1)}"
    if wanted.get("step", 0) > steps:
        return f"rank {rank} ran {counted(steps, 'step')}"
    if not collectives:
        return f"rank {rank} ran no collective on a device"
    if "op" in wanted and wanted["op"] not in ops:
        return f"rank {rank} never called {wanted['op']}; it called {', '.join(ops)}"
    if "group" in wanted and not any(wanted["group"] in group for group in groups):
        used = ", ".join(f"{text} (name {name})" for text, name in dict.fromkeys(groups))
        return f"rank {rank} never used the group {wanted['group']}; it used {used or 'none'}"
    if wanted.get("seq", 0) > counters[f"seq/{rank}"]:
        return f"rank {rank} reached SeqNum {counters[f'seq/{rank}']}"
    return f"rank {rank} ran {counted(collectives, 'collective')}, but none matched all the keys"

"""The keys that every fault has, which say where it fires."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pgsim.base.values import one_of, whole_number
from pgsim.faults import values

OPS = (
    "all_reduce",
    "all_reduce_coalesced",
    "all_gather",
    "all_gather_into_tensor",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "gather",
    "gather_into_tensor",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "scatter",
    "send",
    "recv",
)
# Other torch.distributed functions that do the same operation.
OP_ALIASES = {
    "all_gather_single": "all_gather_into_tensor",
    "gather_single": "gather_into_tensor",
    "reduce_scatter_single": "reduce_scatter_tensor",
    "isend": "send",
    "irecv": "recv",
    # The names in torch's logs and dumps that differ by more than case and underscores.
    "_allgather_base": "all_gather_into_tensor",
    "allgather_into_tensor_coalesced": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_tensor",
    "alltoall_base": "all_to_all_single",
    "all_reduce_barrier": "barrier",
    "recv_any_source": "recv",
}
COLLECTIVE_KEYS = frozenset({"op", "group", "seq"})
FILE_KEYS = frozenset({"io", "path"})
# As in csrc/core/record/question.h, and in the same order.
FILE_OPS = ("open", "read", "write", "sync", "close", "rename", "remove")
FILE_CALLS = "<file calls>"
"""Among the functions that a survey watches, it stands for every call on a file."""
PHASES = ("init", "forward", "backward", "optimizer", "destroy", "abort")

Reasons = Mapping[str, str]
"""Why something cannot be given, by target. A target may also be "cuda hardware" or the like."""


@dataclass(frozen=True)
class Key:
    name: str
    example: str
    meaning: str
    parse: Callable[[str], object]
    default: str | None = None
    lacking: Mapping[str, Reasons] = field(default_factory=dict)
    """By value, or by "*" for any."""
    sent_as: str | None = None
    """Its name for the effect, if that differs."""


_COUNT = whole_number(1)
TRIGGER_KEYS = (
    Key(
        "rank",
        "1",
        "Global rank in the default group: 1, a list such as 1,3 or 0-2,5, random or all",
        values.ranks,
    ),
    Key("host", "1", "The ranks of a host, or of a list or range of hosts", values.hosts),
    Key(
        "op",
        "all_reduce",
        "A collective, by its torch.distributed name or as torch logs it",
        values.operation(OPS, OP_ALIASES),
    ),
    Key("group", "default_pg", "A collective, by its group's description or name", values.name),
    Key("seq", "7", "A collective, by the SeqNum that torch logs", _COUNT),
    Key(
        "step",
        "3",
        "From 1. A step starts at the first training forward after an optimizer has stepped",
        _COUNT,
    ),
    Key("phase", "backward", f"{', '.join(PHASES[:-1])} or {PHASES[-1]}", one_of(PHASES)),
    Key(
        "call", "save_checkpoint", "A Python function, as name or module:qualname", values.function
    ),
    Key(
        "io",
        "write",
        f"A call on a file: {', '.join(FILE_OPS[:-1])} or {FILE_OPS[-1]}",
        one_of(FILE_OPS, {"fsync": "sync", "fdatasync": "sync", "unlink": "remove"}),
    ),
    Key("path", "'*/latest.pt'", "A call on a file whose absolute path matches", values.path_glob),
    Key(
        "process",
        "worker",
        "rank, or worker for a process under it. Default: rank, or either at a call on a file",
        one_of(("rank", "worker")),
    ),
    Key(
        "after",
        "30s",
        "Time since the job started, the id of a fault, or both as in first+30s",
        values.delay,
    ),
    Key("id", "first", "A name for another fault's after", values.fault_id),
    Key("attempt", "2", "The Nth process to take the rank", whole_number(1, 10**9)),
    Key("p", "0.01", "A seeded chance for each event that matches", values.chance),
    Key("nth", "2", "The Nth event in a process that matches all the other keys", _COUNT),
    Key(
        "times",
        "always",
        "Firings on each rank, over all attempts: a number or always",
        values.times,
        default="1",
    ),
)

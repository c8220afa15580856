"""Every fault kind and key. Validation, `pgsim faults` and docs/faults.md all follow this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pgsim.base.values import duration, flag, one_of, whole_number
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
SIGNALS = ("KILL", "TERM", "STOP", "SEGV", "ABRT")
PHASES = ("init", "forward", "backward", "optimizer", "destroy", "abort")
TARGETS = ("cuda", "npu", "cpu", "hardware")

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


@dataclass(frozen=True)
class Kind:
    name: str
    effect: str
    own_keys: tuple[Key, ...] = ()
    trigger: str | None = None
    """The moment at which it always fires, if there is one."""
    interrupts: bool = False
    """Whether it can act while the rank's own threads are busy or blocked."""
    job_wide: bool = False
    lacking: Reasons = field(default_factory=dict)

    @property
    def keys(self) -> dict[str, Key]:
        return {key.name: key for key in (*TRIGGER_KEYS, *self.own_keys)}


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
    Key("after", "30s", "Time since the job started, or the id of a fault", values.delay),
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


def _lasting(meaning: str = "How long it lasts. Default: for ever", **lacking: str) -> Key:
    return Key("for", "30s", meaning, duration, lacking={"*": lacking})


def _choice(name: str, meaning: str, *choices: str, **lacking: Reasons) -> Key:
    listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
    text = f"{meaning}: {listed}"
    return Key(name, choices[1], text, one_of(choices), choices[0], lacking)


_NO_DEVICE = "Gloo has no device"
_NO_WATCHDOG = {"cpu": "Gloo has no watchdog or monitor"}
_NOT_ON_DEMAND = {"hardware": "a real device cannot be made to fail that way"}
_COMM_CODE = _choice("code", "The library's result", "remote", "system", "internal")
_DEVICE_CODE = _choice(
    "code",
    "The error",
    *("ecc", "illegal_address", "assert", "link", "lost", "retry_failed"),
    **dict.fromkeys(("ecc", "illegal_address", "link", "lost"), _NOT_ON_DEMAND),
    **{"assert": {"npu hardware": _NOT_ON_DEMAND["hardware"]}},
    retry_failed={"cuda": "only an npu has that error", **_NOT_ON_DEMAND},
)
_SIGNAL = Key(
    "signal",
    "TERM",
    "KILL, TERM, STOP, SEGV or ABRT, by name or number",
    values.signal_name(SIGNALS),
    default="KILL",
)
_STAYS_BUSY = "only a simulated npu stays busy"

_ALL_KINDS = (
    Kind(
        "hang",
        "The collective is enqueued but this rank contributes nothing, so peers that need its "
        "data block too. An abort, or HCCL's device timeout, still ends it",
        (_lasting(),),
        trigger="collective",
    ),
    Kind(
        "comm_error",
        "The communicator reports an asynchronous error, and the work stays incomplete",
        (_COMM_CODE,),
        trigger="collective",
    ),
    Kind(
        "init_error",
        "Creating a communicator fails",
        (_COMM_CODE, Key("message", "'no room'", "The library's last error", values.message)),
        trigger="comm_init",
        lacking={"hardware": "the real library creates its communicators by itself"},
    ),
    Kind("skip", "This rank leaves the collective out", trigger="collective"),
    Kind(
        "corrupt",
        "One element gets a wrong value, with no error",
        (
            _choice("with", "The value", "nan", "inf", "bitflip"),
            _choice("in", "The data", "input", "output", "gradient"),
        ),
        trigger="collective",
    ),
    Kind(
        "slow",
        "The device takes longer over the collective",
        (Key("by", "1s", "How much longer", duration, default="200ms"),),
        trigger="collective",
    ),
    Kind(
        "device_error",
        "Every later use of the device fails, the watchdog's too",
        (
            _DEVICE_CODE,
            _lasting("With code=lost: how long no process can open it. Default: for ever"),
        ),
        interrupts=True,
        lacking={"cpu": _NO_DEVICE},
    ),
    Kind(
        "uce",
        "An uncorrectable memory error destroys the largest live parameter, or else a live block. "
        "Ascend's procedure recovers from it",
        interrupts=True,
        lacking={
            **dict.fromkeys(("cuda", "cpu"), "only an npu has that error; use --device npu"),
            **_NOT_ON_DEMAND,
        },
    ),
    Kind(
        "oom",
        "The device's allocator raises torch.OutOfMemoryError, however much it has cached",
        lacking={"cpu": f"{_NO_DEVICE}, and only a device raises torch.OutOfMemoryError"},
    ),
    Kind(
        "watchdog_stall",
        "The watchdog's lock is held, so heartbeats stop and the group's next collective "
        "blocks too",
        (_lasting(),),
        interrupts=True,
        lacking=_NO_WATCHDOG,
    ),
    Kind(
        "dump_stall",
        "Writing the flight recorder's dump blocks. Destroying the group, or exiting, releases it",
        (_lasting(),),
        interrupts=True,
        lacking=_NO_WATCHDOG,
    ),
    Kind(
        "stall",
        "The calling thread blocks in native code, where no Python signal handler runs",
        (_lasting(), Key("gil", "true", "Whether it holds the GIL", flag, default="false")),
    ),
    Kind(
        "raise",
        "The calling thread gets a RuntimeError",
        (Key("message", "'bad batch'", "Its text", values.message, default="injected by pgsim"),),
    ),
    Kind(
        "exit",
        "The process exits at once, with no clean-up",
        (Key("code", "3", "Its status", whole_number(0, 255), default="1"),),
        interrupts=True,
    ),
    Kind(
        "kill",
        "The process gets a signal",
        (
            _SIGNAL,
            _lasting(
                "On NPUs: how long the device stays busy, so that a restart gets EJ0001",
                **dict.fromkeys(("cuda", "cpu", "hardware"), _STAYS_BUSY),
            ),
        ),
        interrupts=True,
    ),
    Kind(
        "link_down",
        "The link between two hosts is cut. Collectives that need it wait, and its ends get an "
        "error unless it heals first",
        (
            Key("between", "0,1", "The two hosts", values.host_pair, default="0,1"),
            Key("detect", "5s", "How long its ends retry", duration, default="30s"),
            _lasting(),
        ),
        interrupts=True,
        job_wide=True,
        lacking={"hardware": "pgsim does not touch a real network"},
    ),
    Kind(
        "host_down",
        "The processes of `host` die, and so does any that starts there while it lasts",
        (_lasting(),),
        interrupts=True,
        job_wide=True,
    ),
    Kind(
        "store_down",
        "Every TCPStore of the job stops answering",
        (_lasting(),),
        interrupts=True,
        job_wide=True,
    ),
)
KINDS = {kind.name: kind for kind in _ALL_KINDS}

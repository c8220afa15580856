"""Every fault kind and key. Validation, `pgsim faults` and docs/faults.md all follow this."""

from collections.abc import Callable
from dataclasses import dataclass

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
}
SIGNALS = ("KILL", "TERM", "STOP", "SEGV", "ABRT")


@dataclass(frozen=True)
class Key:
    name: str
    example: str
    meaning: str
    parse: Callable[[str], object]
    default: str | None = None
    npu_only: bool = False


@dataclass(frozen=True)
class Kind:
    name: str
    effect: str
    own_keys: tuple[Key, ...]
    needs_collective: bool = False
    npu_only: bool = False

    @property
    def keys(self) -> dict[str, Key]:
        return {key.name: key for key in (*TRIGGER_KEYS, *self.own_keys)}


TRIGGER_KEYS = (
    Key(
        "rank",
        "1",
        "Required. Global rank in the default group: 1, a list such as 1,3, random or all",
        values.ranks,
    ),
    Key(
        "op",
        "all_reduce",
        "A collective, by its torch.distributed name",
        values.one_of(OPS, OP_ALIASES),
    ),
    Key("group", "default_pg", "A collective, by its group's description or name", values.name),
    Key("seq", "7", "A collective, by the SeqNum that torch logs", values.whole_number(1)),
    Key(
        "step",
        "3",
        "From 1. A step starts at the first outermost forward after an optimizer has stepped",
        values.whole_number(1),
    ),
    Key(
        "nth",
        "2",
        "The Nth event in a process that matches all the other keys",
        values.whole_number(1),
    ),
)

FOR = Key("for", "30s", "How long it lasts: 200ms, 30s, 10m. Default: for ever", values.duration)
CODE = Key(
    "code",
    "remote",
    "Of comm_error: remote (default), system or internal",
    values.one_of(("remote", "system", "internal")),
    default="remote",
)
SIGNAL = Key(
    "signal",
    "TERM",
    "KILL (default), TERM, STOP, SEGV or ABRT",
    values.one_of(SIGNALS, {f"sig{name.lower()}": name for name in SIGNALS}),
)
DEVICE_CODE = Key(
    "code",
    "link",
    "Of device_error: ecc (default; it also destroys memory as uce does), link or retry_failed",
    values.one_of(("ecc", "link", "retry_failed")),
    default="ecc",
)
BUSY_FOR = Key(
    "for",
    "10s",
    "Of kill, on NPUs only: how long the device stays busy, so that a restart gets EJ0001",
    values.duration,
    npu_only=True,
)
OWN_KEYS = (FOR, CODE, DEVICE_CODE, SIGNAL, BUSY_FOR)

KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "hang",
            "The collective is enqueued but this rank contributes nothing, so peers that need its "
            "data block too. An abort, or HCCL's device timeout, still ends it",
            (FOR,),
            needs_collective=True,
        ),
        Kind(
            "comm_error",
            "The communicator reports an asynchronous error, and the work stays incomplete",
            (CODE,),
            needs_collective=True,
        ),
        Kind(
            "watchdog_stall",
            "The watchdog's lock is held, so heartbeats stop and the group's next collective "
            "blocks too",
            (FOR,),
        ),
        Kind(
            "dump_stall",
            "Writing the flight recorder's dump blocks. Destroying the group, or exiting, "
            "releases it",
            (FOR,),
        ),
        Kind("kill", "The process gets a signal", (SIGNAL, BUSY_FOR)),
        Kind(
            "uce",
            "NPUs only. An uncorrectable memory error destroys the largest live parameter, or else "
            "a live block. The vendor's procedure recovers from it",
            (),
            npu_only=True,
        ),
        Kind(
            "device_error",
            "NPUs only. Every later use of the device fails, until stop_device and restart_device",
            (DEVICE_CODE,),
            npu_only=True,
        ),
    )
}

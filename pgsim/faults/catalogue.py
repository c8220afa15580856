"""Every fault kind. Validation, `pgsim faults` and docs/faults.md all follow this."""

import dataclasses
from collections.abc import Mapping

from pgsim.base.values import duration, flag, one_of, whole_number
from pgsim.faults import values
from pgsim.faults.keys import COLLECTIVE_KEYS, Key, Reasons
from pgsim.faults.kind import Acts, Kind, Then

SIGNALS = ("KILL", "TERM", "STOP", "SEGV", "ABRT")
TARGETS = ("cuda", "npu", "cpu", "hardware")


def _lasting(meaning: str = "How long it lasts. Default: for ever", **lacking: str) -> Key:
    return Key("for", "30s", meaning, duration, lacking={"*": lacking})


def _choice(name: str, meaning: str, *choices: str, **lacking: Reasons) -> Key:
    listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
    text = f"{meaning}: {listed}"
    return Key(name, choices[1], text, one_of(choices), choices[0], lacking)


def _host_is_missing(given: Mapping[str, object]) -> str | None:
    return None if "host" in given else "host is missing; add host=1 or host=0,2"


def _lasts_but_is_not_lost(given: Mapping[str, object]) -> str | None:
    if "for" in given and given.get("code") != "lost":
        return "for needs code=lost; any other device error ends with its process"
    return None


def _gradient_is_at_a_collective(given: Mapping[str, object]) -> str | None:
    elsewhere = given.keys() & COLLECTIVE_KEYS or given.get("phase", "backward") != "backward"
    if given.get("in") == "gradient" and elsewhere:
        return (
            "in=gradient acts in backward, not at a collective; leave out op, group, seq and "
            "phase, or use in=input"
        )
    return None


_NO_DEVICE = "Gloo has no device"
_NO_WATCHDOG = {"cpu": "Gloo has no watchdog or monitor"}
_NOT_ON_DEMAND = {"hardware": "a real device cannot be made to fail that way"}
_ONLY_SIMULATED_NPU = {"cuda": "only an npu has that error", **_NOT_ON_DEMAND}
_COMM_CODE = dataclasses.replace(
    _choice("code", "The library's result", "remote", "system", "internal"), sent_as="error"
)
_DEVICE_CODE = _choice(
    "code",
    "The error",
    *("ecc", "illegal_address", "assert", "link", "lost", "retry_failed"),
    *("suspect_memory", "suspect_remote"),
    **dict.fromkeys(("ecc", "illegal_address", "link", "lost"), _NOT_ON_DEMAND),
    **{"assert": {"npu hardware": _NOT_ON_DEMAND["hardware"]}},
    **dict.fromkeys(("retry_failed", "suspect_memory", "suspect_remote"), _ONLY_SIMULATED_NPU),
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
        acts=Acts.IN_CALL,
    ),
    Kind(
        "comm_error",
        "The communicator reports an asynchronous error, and the work stays incomplete",
        (_COMM_CODE,),
        trigger="collective",
        acts=Acts.IN_CALL,
    ),
    Kind(
        "init_error",
        "Creating a communicator fails",
        (_COMM_CODE, Key("message", "'no room'", "The library's last error", values.message)),
        trigger="comm_init",
        acts=Acts.IN_CALL,
        lacking={"hardware": "the real library creates its communicators by itself"},
    ),
    Kind(
        "skip",
        "This rank leaves the collective out",
        trigger="collective",
        acts=Acts.INSTEAD_OF_CALL,
    ),
    Kind(
        "corrupt",
        "One element gets a wrong value, with no error",
        (
            _choice("with", "The value", "nan", "inf", "bitflip"),
            _choice("in", "The data", "input", "output", "gradient"),
        ),
        trigger="collective",
        acts=Acts.IN_CALL,
        changes_data=True,
        conflict=_gradient_is_at_a_collective,
    ),
    Kind(
        "slow",
        "The device takes longer over the collective",
        (Key("by", "1s", "How much longer", duration, default="200ms", sent_as="for"),),
        trigger="collective",
        acts=Acts.IN_CALL,
    ),
    Kind(
        "device_error",
        "Every later use of the device fails, the watchdog's too",
        (
            _DEVICE_CODE,
            _lasting("With code=lost: how long no process can open it. Default: for ever"),
        ),
        acts=Acts.UNDER_CALL,
        interrupts=True,
        needs_device_in_use=True,
        conflict=_lasts_but_is_not_lost,
        lacking={"cpu": _NO_DEVICE},
    ),
    Kind(
        "uce",
        "An uncorrectable memory error destroys the largest live parameter, or else a live block. "
        "Ascend's procedure recovers from it",
        acts=Acts.UNDER_CALL,
        interrupts=True,
        needs_device_in_use=True,
        lacking={
            **dict.fromkeys(("cuda", "cpu"), "only an npu has that error; use --device npu"),
            **_NOT_ON_DEMAND,
        },
    ),
    Kind(
        "oom",
        "The device's allocator raises torch.OutOfMemoryError, however much it has cached",
        then=Then.RAISES,
        needs_device_in_use=True,
        lacking={"cpu": f"{_NO_DEVICE}, and only a device raises torch.OutOfMemoryError"},
    ),
    Kind(
        "watchdog_stall",
        "The watchdog's lock is held, so heartbeats stop and the group's next collective "
        "blocks too",
        (_lasting(),),
        interrupts=True,
        needs_device_in_use=True,
        lacking=_NO_WATCHDOG,
    ),
    Kind(
        "dump_stall",
        "Writing the flight recorder's dump blocks. Destroying the group, or exiting, releases it",
        (_lasting(),),
        interrupts=True,
        needs_device_in_use=True,
        awaits="dump",
        lacking=_NO_WATCHDOG,
    ),
    Kind(
        "stall",
        "The calling thread blocks in native code, where no Python signal handler runs",
        (_lasting(), Key("gil", "true", "Whether it holds the GIL", flag, default="false")),
        then=Then.BLOCKS,
    ),
    Kind(
        "raise",
        "The calling thread gets a RuntimeError",
        (Key("message", "'bad batch'", "Its text", values.message, default="injected by pgsim"),),
        then=Then.RAISES,
    ),
    Kind(
        "exit",
        "The process exits at once, with no clean-up",
        (Key("code", "3", "Its status", whole_number(0, 255), default="1", sent_as="exit_code"),),
        then=Then.EXITS,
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
        then=Then.IS_KILLED,
        interrupts=True,
    ),
    Kind(
        "link_down",
        "The link between two hosts is cut. Collectives that need it wait, and an end that writes "
        "to it gets an error unless it heals first",
        (
            Key("between", "0,1", "The two hosts", values.host_pair, default="0,1"),
            Key(
                "detect",
                "5s",
                "How long its ends retry. Default: as the job's own settings say",
                duration,
            ),
            _lasting(),
        ),
        breaks="link",
        interrupts=True,
        lacking={"hardware": "pgsim does not touch a real network"},
    ),
    Kind(
        "host_down",
        "The processes of `host` die, and so does any that starts there while it lasts",
        (_lasting(),),
        then=Then.IS_KILLED,
        breaks="host",
        interrupts=True,
        conflict=_host_is_missing,
    ),
    Kind(
        "store_down",
        "Every TCPStore of the job stops answering",
        (_lasting(),),
        breaks="store",
        interrupts=True,
    ),
)
KINDS = {kind.name: kind for kind in _ALL_KINDS}
# A process that kills itself could not go on to bring a host down.
FIRING_ORDER = sorted(KINDS, key=lambda name: (KINDS[name].then, not KINDS[name].job_wide))

"""Every fault kind. Validation, `pgsim faults` and docs/faults.md all follow this."""

import dataclasses
import errno
import signal
from collections.abc import Mapping
from typing import Any

from pgsim.base.paths import SCHEDULER_SCRIPT
from pgsim.base.values import duration, flag, one_of, whole_number
from pgsim.faults import conflicts, values
from pgsim.faults.keys import Key, Reasons
from pgsim.faults.kind import Acts, Kind, Then

# pgsim's clock and its stack samples use real-time signals.
SIGNALS = tuple(s.name.removeprefix("SIG") for s in sorted(signal.Signals) if s < signal.SIGRTMIN)
TARGETS = ("cuda", "npu", "cpu", "hardware")


def _lasting(meaning: str = "How long it lasts. Default: for ever", **lacking: str) -> Key:
    return Key("for", "30s", meaning, duration, lacking={"*": lacking})


def _choice(name: str, meaning: str, *choices: str, **lacking: Reasons) -> Key:
    listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
    text = f"{meaning}: {listed}"
    return Key(name, choices[1], text, one_of(choices), choices[0], lacking)


def _error_of_a_file(given: Mapping[str, Any]) -> dict[str, object]:
    io = given.get("io", "write")
    return {"io": io, "errno": _FILE_ERRORS[given.get("code", "full" if io == "write" else "io")]}


def _slow_by_a_share(given: Mapping[str, object]) -> Kind | None:
    return _SLOW_DEVICE if isinstance(given.get("by"), values.Share) else None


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
    "Any standard signal, by name or number",
    values.signal_name(SIGNALS),
    default="KILL",
)
_STAYS_BUSY = "only a simulated npu stays busy"
_FILE_ERRORS = {"full": errno.ENOSPC, "quota": errno.EDQUOT, "io": errno.EIO, "stale": errno.ESTALE}
_SLOWER_BY = Key(
    "by",
    "1s",
    "How much longer. A share, such as 30%, stretches all the device's work from then on",
    values.duration_or_share,
    default="200ms",
    sent_as="for",
)
_SLOW_DEVICE = Kind(
    "slow",
    "",
    (_SLOWER_BY,),
    interrupts=True,
    derive=lambda given: {"for": None, "stretch": float(given["by"].percent / 100)},
    lacking=dict.fromkeys(("cpu", "hardware"), "only a simulated device's work can be stretched"),
)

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
        conflict=conflicts.gradient_is_at_a_collective,
    ),
    Kind(
        "slow",
        "The device takes longer over the collective",
        (_SLOWER_BY,),
        trigger="collective",
        acts=Acts.IN_CALL,
        variant=_slow_by_a_share,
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
        conflict=conflicts.lasts_but_is_not_lost,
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
        in_workers="anywhere",
    ),
    Kind(
        "raise",
        "The calling thread gets a RuntimeError",
        (Key("message", "'bad batch'", "Its text", values.message, default="injected by pgsim"),),
        then=Then.RAISES,
        in_workers="inside",
    ),
    Kind(
        "exit",
        "The process exits at once, with no clean-up",
        (Key("code", "3", "Its status", whole_number(0, 255), default="1", sent_as="exit_code"),),
        then=Then.EXITS,
        in_workers="inside",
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
        in_workers="anywhere",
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
        conflict=conflicts.host_is_missing,
    ),
    Kind(
        "store_down",
        "Every TCPStore of the job stops answering",
        (_lasting(),),
        breaks="store",
        interrupts=True,
    ),
    Kind(
        "io_error",
        "A call on a file fails: a write, unless `io` names another. A full disk gives a short "
        "write first",
        (
            Key(
                "code",
                "quota",
                "The error: full, quota, io or stale. Default: full at a write, or else io",
                one_of(
                    _FILE_ERRORS, {errno.errorcode[n].lower(): c for c, n in _FILE_ERRORS.items()}
                ),
            ),
            _lasting("How long such calls go on failing. Default: only that one fails"),
        ),
        trigger="file",
        acts=Acts.IN_CALL,
        conflict=conflicts.call_needs_no_room,
        derive=_error_of_a_file,
    ),
    Kind(
        "power_loss",
        "The processes of `host` die, and what they had not synced is lost",
        (
            _choice(
                "lose",
                "Contents, changes to folders too, or a seeded part",
                "data",
                "all",
                "random",
            ),
            _lasting("How long the host stays down. Default: it is back at once"),
        ),
        then=Then.IS_KILLED,
        breaks="host",
        interrupts=True,
        conflict=conflicts.host_is_missing,
    ),
    Kind(
        "preempt",
        "A scheduler gives notice to the job, or to `host`, and sends SIGKILL after the grace",
        (
            Key(
                "signal",
                "USR1",
                "The notice: TERM, USR1 or USR2",
                values.signal_name(("TERM", "USR1", "USR2")),
                default="TERM",
            ),
            Key("grace", "2m", "The time until SIGKILL", duration, default="30s"),
            _choice("to", "Which processes get the notice", "all", "ranks", "command"),
        ),
        breaks="job",
        interrupts=True,
        helper=SCHEDULER_SCRIPT,
    ),
)
KINDS = {kind.name: kind for kind in _ALL_KINDS}
# A process that kills itself could not go on to bring a host down.
FIRING_ORDER = sorted(KINDS, key=lambda name: (KINDS[name].then, not KINDS[name].job_wide))

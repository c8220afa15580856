"""The options that shape a job, each declared once.

The command line, `pgsim.run`, the marker, `explore`, the report and replay all follow this class.
Inside the job they are `JobFile.options`, and the core gets those that name a `variable`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pgsim.base import values
from pgsim.base.errors import UsageError
from pgsim.vendors import VENDORS
from pgsim.vendors.simulated import DEVICE_COUNT, DEVICE_MEMORY, FULL_SIZE, NETWORK


@dataclass(frozen=True)
class Declaration:
    flag: str
    metavar: str
    meaning: str
    parse: Callable[[str], object] = str
    form: Literal["value", "switch", "list"] = "value"
    variable: str | None = None
    """Set for an option of the simulated devices."""

    @property
    def label(self) -> str:
        """What an error calls it."""
        return self.flag[2:].replace("-", " ") if self.flag.startswith("--") else self.flag

    def checked(self, given: object) -> object:
        if self.form == "switch":
            return bool(given)
        if self.form == "value":
            return values.parse_option(self.label, given, self.parse)
        items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        return [values.parse_option(self.label, item, self.parse) for item in items]


def _option(default: object, *facts: Any, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={Declaration: Declaration(*facts, **more)})


def _name_of_a_call(text: str) -> str:
    if not text:
        raise ValueError("the name of a refused call, such as cuLaunchKernel")
    return text


def _path_of_a_folder(text: str) -> str:
    if not text or "\n" in text or "\0" in text:
        raise ValueError("the path of a folder, on one line")
    return text


_DEVICES = [vendor.device for vendor in VENDORS]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """An empty `device`, `clock` or `races`, and zero `hosts`, are left for `make_request`."""

    world_size: int | None = _option(
        None,
        "-n",
        "N",
        "Start N ranks of a Python script, as torchrun would.",
        values.whole_number(1, values.MAX_RANKS),
    )
    restarts: int = _option(
        0,
        "--restarts",
        "N",
        "Run a failed job again up to N times, as a scheduler would.",
        values.whole_number(0, 1000),
    )
    # The default is less than any real restart, in which each rank has to import torch again.
    restart_delay: float = _option(
        1.0,
        "--restart-delay",
        "DURATION",
        "The wait before each restart. Default: 1s.",
        values.duration,
    )
    storage: Iterable[str] = _option(
        (),
        "--storage",
        "DIR",
        "A folder, besides the scratch, in which a power loss may damage what the job wrote. "
        "Repeatable.",
        _path_of_a_folder,
        "list",
    )
    device: str = _option(
        "",
        "--device",
        "|".join(_DEVICES),
        "Default: what the wheels are for.",
        values.one_of(_DEVICES),
    )
    hardware: bool = _option(
        False, "--hardware", "", "Inject into this machine's real devices.", form="switch"
    )
    hosts: int = _option(
        0,
        "--hosts",
        "N",
        "Spread the ranks over N simulated hosts. Default: 1.",
        values.whole_number(1, values.MAX_HOSTS),
    )
    network: str | None = _option(
        None,
        "--network",
        "ib|tcp",
        "What links the hosts. Default: ib, unless NCCL's variables choose sockets.",
        values.one_of(("ib", "tcp")),
        variable=NETWORK,
    )
    mismatch: str | None = _option(
        None,
        "--mismatch",
        "hang|corrupt",
        "When ranks disagree on a call. Default: hang.",
        values.one_of(("hang", "corrupt")),
        variable="PGSIM_MISMATCH",
    )
    send_buffer: int | None = _option(
        None,
        "--send-buffer",
        "SIZE",
        "A larger send blocks until received. Default: 1MiB, or 0 on an NPU.",
        values.buffer_size,
        variable="PGSIM_SEND_BUFFER",
    )
    devices: int | None = _option(
        None,
        "--devices",
        "N",
        "Per host. Default: 8, or its ranks if more.",
        values.whole_number(1, max(vendor.max_devices for vendor in VENDORS if vendor.has_device)),
        variable=DEVICE_COUNT,
    )
    device_memory: int | None = _option(
        None,
        "--device-memory",
        "SIZE",
        "Of each device. Default: 8GiB.",
        values.byte_size,
        variable=DEVICE_MEMORY,
    )
    full_size: bool = _option(
        False,
        "--full-size",
        "",
        "Run a real configuration: large floating-point tensors hold no values.",
        form="switch",
        variable=FULL_SIZE,
    )
    clock: str = _option(
        "",
        "--clock",
        "skip|real",
        "Whether idle time is skipped. Default: skip.",
        values.one_of(("skip", "real")),
    )
    deadline: float = _option(
        7200.0,
        "--deadline",
        "DURATION",
        "With no progress for this long it has hung. Default: 2h.",
        values.duration,
    )
    allow_unsimulated: Iterable[str] = _option(
        (),
        "--allow-unsimulated",
        "NAME",
        "A refused call that is no error. Repeatable.",
        _name_of_a_call,
        "list",
    )

    races: str = _option(
        "",
        "--races",
        "fail|report|off",
        "What missing stream synchronisation does. Default: fail, with status 123.",
        values.one_of(("fail", "report", "off")),
    )
    ignore_races: Iterable[str] = _option(
        (),
        "--ignore-race",
        "REGEX",
        "Passes over a race if either stack matches. Repeatable.",
        values.pattern,
        "list",
    )

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> "JobOptions":
        """From text or from Python's values. None stands for the default."""
        for name in given.keys() - DECLARATIONS:
            choices = values.choices_for(name, DECLARATIONS)
            raise UsageError(f"there is no option {values.shown(name)}; expected {choices}")
        checked: dict[str, Any] = {
            name: DECLARATIONS[name].checked(value)
            for name, value in given.items()
            if value is not None
        }
        return cls(**checked)

    def as_json(self) -> dict[str, Any]:
        """`parse` takes it back."""
        return {
            name: list(value) if DECLARATIONS[name].form == "list" else value
            for name, value in vars(self).items()
        }

    @property
    def device_settings(self) -> dict[Declaration, str]:
        """Those that are given of the options of the simulated devices."""
        pairs = ((DECLARATIONS[name], value) for name, value in vars(self).items())
        return {
            option: str(value)
            for option, value in pairs
            if option.variable and value is not None and value is not False
        }


DECLARATIONS: dict[str, Declaration] = {
    field.name: field.metadata[Declaration] for field in dataclasses.fields(JobOptions)
}

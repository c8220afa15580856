"""Checks everything about a run that can be checked before it starts."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from pgsim.devices import choose_vendor, device_settings
from pgsim.errors import UsageError
from pgsim.faults import values
from pgsim.faults.plan import Plan, make_plan, parse_option
from pgsim.faults.spec import FaultInput
from pgsim.job.environment import with_own_programs
from pgsim.job.folder import require_usable
from pgsim.job.module_check import find_missing_module
from pgsim.job.report import OUTCOMES
from pgsim.rank.vendor import Vendor

PathLike = str | os.PathLike[str]

MISMATCHES = ("hang", "corrupt")
SCRATCH_WORD = "{PGSIM_SCRATCH}"
# The keywords that shape the job, which a replay or a trial passes on.
JOB_OPTIONS = (
    *("world_size", "restarts", "device", "hardware", "hosts", "mismatch", "send_buffer"),
    *("devices", "device_memory", "clock", "deadline", "allow_unsimulated"),
)

_LAUNCHER = Path(__file__).with_name("launcher.py")
_SETTINGS = {
    "PGSIM_DEVICES": "--devices",
    "PGSIM_DEVICE_MEMORY": "--device-memory",
    "PGSIM_MISMATCH": "--mismatch",
    "PGSIM_SEND_BUFFER": "--send-buffer",
}
# A job that picks the best device must not find one that the plan is not about.
_NO_DEVICES = {"CUDA_VISIBLE_DEVICES": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


@dataclass(frozen=True)
class Request:
    command: list[str]
    world_size: int | None
    """Set if pgsim starts the ranks, in which case `command` is a script and its arguments."""
    plan: Plan
    expect: str | None
    clock: str
    deadline: float
    out: Path | None
    cwd: Path
    device: str
    hardware: bool
    simulates_devices: bool
    """Also under `hardware`, if this run is part of another whose devices play its part."""
    device_settings: dict[str, str]
    environment: dict[str, str]
    restarts: int = 0
    allow_unsimulated: Sequence[str] = ()
    given_variables: Mapping[str, str] = field(default_factory=dict)
    """Those in which the caller's `env` differs from its own."""
    survey: list[str] | None = None
    """If set, the ranks log every moment at which a fault could fire, with these functions."""
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    """Files for the job's shared folder, by name."""

    def launch_command(self, scratch: Path) -> list[str]:
        command = [word.replace(SCRATCH_WORD, str(scratch)) for word in self.command]
        if self.world_size is None:
            return command
        numbers = map(str, (self.world_size, self.plan.hosts, self.restarts))
        return [sys.executable, "-u", str(_LAUNCHER), *numbers, *command]


def make_request(
    command: Sequence[PathLike],
    *,
    faults: Iterable[FaultInput] | FaultInput = (),
    plan: PathLike | None = None,
    world_size: int | str | None = None,
    restarts: int | str | None = None,
    device: str | None = None,
    hardware: bool = False,
    hosts: int | str | None = None,
    mismatch: str | None = None,
    send_buffer: int | str | None = None,
    devices: int | str | None = None,
    device_memory: int | str | None = None,
    clock: str | None = None,
    deadline: float | str | timedelta | None = None,
    allow_unsimulated: Iterable[str] | str = (),
    seed: int | str | None = None,
    expect: str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
) -> Request:
    checked_plan = make_plan(faults, None if plan is None else Path(plan), seed, hosts)
    vendor = choose_vendor(device)
    settings = device_settings(vendor, devices, device_memory)
    if mismatch is not None:
        settings["PGSIM_MISMATCH"] = parse_option("mismatch", mismatch, values.one_of(MISMATCHES))
    if send_buffer is not None:
        size = parse_option("send buffer", send_buffer, values.buffer_size)
        settings["PGSIM_SEND_BUFFER"] = str(size)
    base = os.environ if env is None else env
    hardware = hardware and vendor.device != "cpu"
    for fault in checked_plan.faults:
        fault.require_possible_on(vendor.device, hardware=hardware)
    if hardware or vendor.device == "cpu":
        _refuse_simulated_settings(settings, "hardware" if hardware else "the cpu")
    if hardware:
        _require_hardware(vendor, checked_plan, base)
    if expect is not None:
        expect = parse_option("expect", expect, values.one_of(OUTCOMES))
    if world_size is not None:
        most = min(vendor.max_devices * checked_plan.hosts, values.MAX_RANKS)
        world_size = parse_option("-n", world_size, values.whole_number(1, most))
        checked_plan.require_ranks_below(world_size)
    restarts = parse_option("restarts", restarts or 0, values.whole_number(0, 1000))
    if restarts and world_size is None:
        raise UsageError(
            f"restarts is {restarts}, which needs -n; give torchrun its own --max-restarts"
        )
    if out is not None:
        if not os.fspath(out):
            raise UsageError("out is ''; expected a folder")
        require_usable(Path(out))
    if isinstance(command, str | os.PathLike) or not command:
        raise UsageError(
            f"the command is {values.shown(command)}; expected a list of words, as in "
            "`pgsim run -- torchrun --nproc-per-node 2 train.py` or `pgsim run -n 2 train.py`"
        )
    # This process's own simulated devices say nothing about the job's.
    inherited = {name: base[name] for name in base if name not in _SETTINGS}
    request = Request(
        [str(word) for word in command],
        world_size,
        checked_plan,
        expect,
        _choose_clock(clock, hardware),
        _parse_deadline(deadline),
        None if out is None else Path(out),
        Path(cwd or ".").absolute(),
        vendor.device,
        hardware,
        not hardware or _is_in_simulated_job(base),
        settings,
        with_own_programs(
            {**inherited, **settings, **(_NO_DEVICES if vendor.device == "cpu" else {})}
        ),
        restarts,
        _parse_allowed(allow_unsimulated),
        {name: text for name, text in inherited.items() if os.environ.get(name) != text},
    )
    _require_runnable(request)
    return request


def _choose_clock(clock: str | None, hardware: bool) -> str:
    if clock is None:
        return "real" if hardware else "skip"
    chosen = parse_option("clock", clock, values.one_of(("skip", "real")))
    if hardware and chosen == "skip":
        raise UsageError(
            "clock is 'skip'; expected real, as a real device's time cannot be skipped"
        )
    return chosen


def _parse_deadline(deadline: float | str | timedelta | None) -> float:
    given = deadline.total_seconds() if isinstance(deadline, timedelta) else deadline
    return parse_option("deadline", "2h" if given is None else given, values.duration)


def _parse_allowed(given: Iterable[str] | str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise UsageError(
                f"allow unsimulated is {values.shown(name)}; expected the name of a refused call, "
                "such as cuLaunchKernel"
            )
    return [name.strip() for name in names]


def _refuse_simulated_settings(settings: Mapping[str, str], target: str) -> None:
    if given := ", ".join(_SETTINGS[name] for name in settings):
        raise UsageError(f"{given} is for simulated devices, and this run is on {target}")


def _is_in_simulated_job(environment: Mapping[str, str]) -> bool:
    if "PGSIM_JOB" not in environment:
        return False
    job = json.loads(Path(environment["PGSIM_JOB"], "job.json").read_text())
    return bool(job["simulates_devices"]) and job["device"] != "cpu"


def _require_hardware(vendor: Vendor, plan: Plan, environment: Mapping[str, str]) -> None:
    if plan.hosts > 1:
        raise UsageError(f"hosts is {plan.hosts}; expected 1, as --hardware runs on this machine")
    if not vendor.is_present and not _is_in_simulated_job(environment):
        raise UsageError(
            f"--hardware needs a real {vendor.device} device, and {vendor.device_files[0]} does "
            "not exist; leave it out, or rehearse it with `pgsim run -- pgsim run --hardware ...`"
        )


def _require_runnable(request: Request) -> None:
    first = request.command[0]
    if not request.cwd.is_dir():
        raise UsageError(f"cwd is {str(request.cwd)!r}; expected a folder")
    if request.world_size is not None and first == "-m":
        module = "".join(request.command[1:2])
        if not all(part.isidentifier() for part in module.replace("-", "_").split(".")):
            raise UsageError(f"the module is {module!r}; expected a name such as package.train")
        if missing := find_missing_module(module, request.cwd, request.environment):
            raise UsageError(
                f"the module is {module!r}, but {missing!r} is not in {str(request.cwd)!r} or on "
                "Python's path; expected a name that `python -m` can run"
            )
        return
    if request.world_size is not None:
        if not os.path.isfile(request.cwd / first):
            raise UsageError(
                f"the script {first!r} does not exist; -n expects a Python file and its "
                "arguments, as in `pgsim run -n 2 train.py --steps 3`"
            )
        return
    program = str(request.cwd / first) if os.sep in first else first
    if shutil.which(program, path=request.environment["PATH"]) is None:
        hint = "; for a script, use -n or `python SCRIPT`" * first.endswith(".py")
        raise UsageError(f"the command {first!r} is not a program that can be run{hint}")

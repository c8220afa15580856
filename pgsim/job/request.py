"""Checks everything about a run that can be checked before it starts."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pgsim.devices import choose_vendor, device_settings
from pgsim.errors import UsageError
from pgsim.faults import values
from pgsim.faults.plan import Plan, make_plan, parse_option
from pgsim.faults.spec import FaultInput
from pgsim.job.environment import with_own_programs
from pgsim.job.folder import require_usable
from pgsim.job.report import OUTCOMES

PathLike = str | os.PathLike[str]

_LAUNCHER = Path(__file__).with_name("launcher.py")


@dataclass(frozen=True)
class Request:
    command: list[str]
    world_size: int | None
    """Set if pgsim starts the ranks, in which case `command` is a script and its arguments."""
    plan: Plan
    expect: str | None
    out: Path | None
    cwd: Path
    device: str
    device_settings: dict[str, str]
    environment: dict[str, str]

    @property
    def launch_command(self) -> list[str]:
        if self.world_size is None:
            return self.command
        return [sys.executable, "-u", str(_LAUNCHER), str(self.world_size), *self.command]


def make_request(
    command: Sequence[PathLike],
    *,
    faults: Iterable[FaultInput] | FaultInput = (),
    plan: PathLike | None = None,
    world_size: int | str | None = None,
    device: str | None = None,
    devices: int | str | None = None,
    device_memory: int | str | None = None,
    seed: int | str | None = None,
    expect: str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
) -> Request:
    checked_plan = make_plan(faults, None if plan is None else Path(plan), seed)
    vendor = choose_vendor(device)
    settings = device_settings(vendor, devices, device_memory)
    for fault in checked_plan.faults:
        fault.require_possible_on(vendor.device)
    if expect is not None:
        expect = parse_option("expect", expect, values.one_of(OUTCOMES))
    if world_size is not None:
        world_size = parse_option("-n", world_size, values.whole_number(1, vendor.max_devices))
        checked_plan.require_ranks_below(world_size)
    if out is not None:
        if not os.fspath(out):
            raise UsageError("out is ''; expected a folder")
        require_usable(Path(out))
    if isinstance(command, str | os.PathLike) or not command:
        raise UsageError(
            f"the command is {values.shown(command)}; expected a list of words, as in "
            "`pgsim run -- torchrun --nproc-per-node 2 train.py` or `pgsim run -n 2 train.py`"
        )
    base = os.environ if env is None else env
    # This process's own simulated devices say nothing about the job's.
    inherited = {name: base[name] for name in base if not name.startswith("PGSIM_DEVICE")}
    request = Request(
        [str(word) for word in command],
        world_size,
        checked_plan,
        expect,
        None if out is None else Path(out),
        Path(cwd or ".").absolute(),
        vendor.device,
        settings,
        with_own_programs({**inherited, **settings}),
    )
    _require_runnable(request)
    return request


def _require_runnable(request: Request) -> None:
    first = request.command[0]
    if not request.cwd.is_dir():
        raise UsageError(f"cwd is {str(request.cwd)!r}; expected a folder")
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

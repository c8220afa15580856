"""Checks everything about a run that can be checked before it starts."""

import dataclasses
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pgsim.base import values
from pgsim.base.errors import UsageError
from pgsim.base.paths import LAUNCHER_SCRIPT, REQUEUE_SCRIPT
from pgsim.base.values import parse_option
from pgsim.faults.plan import Plan, make_plan
from pgsim.faults.spec import FaultInput
from pgsim.job.environment import with_own_programs
from pgsim.job.module_check import find_missing_module
from pgsim.job.options import DECLARATIONS, JobOptions
from pgsim.job.out_folder import require_usable
from pgsim.native.installation import choose_vendor
from pgsim.record.folder import RunFolder
from pgsim.record.job_file import JobFile
from pgsim.report.run import OUTCOMES
from pgsim.vendors import VENDORS, vendor_of
from pgsim.vendors.simulated import NETWORK
from pgsim.vendors.vendor import Vendor

PathLike = str | os.PathLike[str]

SCRATCH_WORD = "{PGSIM_SCRATCH}"


@dataclass(frozen=True, kw_only=True)
class Request:
    """A traceback may show it, so what can hold a secret has no repr."""

    command: list[str] = field(repr=False)
    """With `options.world_size`, a script and its arguments."""
    options: JobOptions
    plan: Plan
    expect: str | None
    out: Path | None
    cwd: Path
    simulates_devices: bool
    """Also on hardware, if this run is part of another whose devices play its part."""
    environment: dict[str, str] = field(repr=False)
    given_variables: Mapping[str, str] = field(repr=False)
    """Those in which the caller's `env` differs from its own."""
    survey: list[str] | None = None
    """As in JobFile."""
    spawned_call: bytes | None = field(default=None, repr=False)

    def launch_command(self, scratch: Path) -> list[str]:
        command = [word.replace(SCRATCH_WORD, str(scratch)) for word in self.command]
        if self.options.world_size is not None:
            command = [sys.executable, "-u", str(LAUNCHER_SCRIPT), *command]
        return [sys.executable, str(REQUEUE_SCRIPT), *command] if self.is_requeued else command

    @property
    def has_lasting_launcher(self) -> bool:
        """Whether it has the launcher of -n, and no scheduler may end that."""
        is_preempted = any(fault.kind.breaks == "job" for fault in self.plan.faults)
        return self.options.world_size is not None and not is_preempted

    @property
    def is_requeued(self) -> bool:
        """A lasting launcher restarts its ranks by itself."""
        return bool(self.options.restarts) and not self.has_lasting_launcher


def make_request(
    command: Sequence[PathLike],
    *,
    faults: Iterable[FaultInput] | FaultInput = (),
    plan: PathLike | None = None,
    seed: int | str | None = None,
    expect: str | None = None,
    out: PathLike | None = None,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    **job_options: object,
) -> Request:
    options = JobOptions.parse(job_options)
    checked = make_plan(faults, None if plan is None else Path(plan), seed, options.hosts or None)
    options = _completed(options, checked, Path(cwd or "."))
    base = os.environ if env is None else env
    _require_to_agree(options, checked, base)
    if expect is not None:
        expect = parse_option("expect", expect, values.one_of(OUTCOMES))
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
    own = {option.variable for option in DECLARATIONS.values()}
    inherited = {name: text for name, text in base.items() if name not in own}
    request = Request(
        command=[str(word) for word in command],
        options=options,
        plan=checked,
        expect=expect,
        out=None if out is None else Path(out),
        cwd=Path(cwd or ".").absolute(),
        simulates_devices=not options.hardware or _is_in_simulated_job(base),
        environment=with_own_programs({**inherited, **_device_variables(options)}),
        given_variables={n: text for n, text in inherited.items() if os.environ.get(n) != text},
    )
    _require_runnable(request)
    return request


def _completed(options: JobOptions, plan: Plan, cwd: Path) -> JobOptions:
    vendor = choose_vendor(options.device or None)
    hardware = options.hardware and vendor.has_device
    clock = options.clock or ("real" if hardware else "skip")
    races = options.races or ("off" if hardware else "fail")
    return dataclasses.replace(
        options,
        device=vendor.device,
        hardware=hardware,
        hosts=plan.hosts,
        clock=clock,
        races=races,
        storage=[_storage_folder(cwd / os.path.expanduser(name)) for name in options.storage],
    )


def _storage_folder(path: Path) -> str:
    """The job may make it, but a mistyped one would let every power loss pass."""
    if not (path.is_dir() or (path.parent.is_dir() and not os.path.lexists(path))):
        raise UsageError(
            f"storage is {str(path)!r}; expected a folder, or a new name in one that exists"
        )
    return os.path.abspath(path)


def _device_variables(options: JobOptions) -> dict[str, str]:
    vendor = vendor_of(options.device)
    given = {str(option.variable): text for option, text in options.device_settings.items()}
    # A job that picks the best device must not find one that the plan is not about.
    hiding = {name: text for other in VENDORS for name, text in other.hiding_variables.items()}
    only_network = {NETWORK: vendor.networks[0]} if len(vendor.networks) == 1 else {}
    return {**(given if vendor.has_device else hiding), **only_network}


def _require_to_agree(options: JobOptions, plan: Plan, environment: Mapping[str, str]) -> None:
    vendor = vendor_of(options.device)
    if options.devices is not None:
        parse_option("devices", str(options.devices), values.whole_number(1, vendor.max_devices))
    for fault in plan.faults:
        fault.require_possible_on(vendor.device, hardware=options.hardware)
        if options.full_size and fault.trigger == "gradient":
            fault.refuse("with --full-size a gradient may have no values to corrupt")
    if options.network is not None:
        parse_option(
            f"network on the {vendor.device}", options.network, values.one_of(vendor.networks)
        )
    if options.device_settings and (options.hardware or not vendor.has_device):
        given = ", ".join(option.flag for option in options.device_settings)
        target = "hardware" if options.hardware else f"the {vendor.device}"
        raise UsageError(f"{given} is for simulated devices, and this run is on {target}")
    if options.hardware:
        _require_hardware(vendor, options, environment)
    if options.world_size is not None:
        most = min(vendor.max_devices * plan.hosts, values.MAX_RANKS)
        parse_option("-n", str(options.world_size), values.whole_number(1, most))
        plan.require_ranks_below(options.world_size)


def _is_in_simulated_job(environment: Mapping[str, str]) -> bool:
    if "PGSIM_JOB" not in environment:
        return False
    job = JobFile.read(RunFolder(Path(environment["PGSIM_JOB"]).parent))
    return job.simulates_devices and vendor_of(job.options["device"]).has_device


def _require_hardware(vendor: Vendor, options: JobOptions, environment: Mapping[str, str]) -> None:
    if options.hosts > 1:
        raise UsageError(
            f"hosts is {options.hosts}; expected 1, as --hardware runs on this machine"
        )
    if not vendor.is_present and not _is_in_simulated_job(environment):
        raise UsageError(
            f"--hardware needs a real {vendor.device} device, and {vendor.device_files[0]} does "
            "not exist; leave it out, or rehearse it with `pgsim run -- pgsim run --hardware ...`"
        )
    if options.races != "off":
        raise UsageError(
            f"races is {options.races!r}; expected off, as a real device's streams are out of sight"
        )
    if options.clock == "skip":
        raise UsageError(
            "clock is 'skip'; expected real, as a real device's time cannot be skipped"
        )


def _require_runnable(request: Request) -> None:
    first = request.command[0]
    if not request.cwd.is_dir():
        raise UsageError(f"cwd is {str(request.cwd)!r}; expected a folder")
    if request.options.world_size is not None and first == "-m":
        module = "".join(request.command[1:2])
        if not all(part.isidentifier() for part in module.replace("-", "_").split(".")):
            raise UsageError(f"the module is {module!r}; expected a name such as package.train")
        if missing := find_missing_module(module, request.cwd, request.environment):
            raise UsageError(
                f"the module is {module!r}, but {missing!r} is not in {str(request.cwd)!r} or on "
                "Python's path; expected a name that `python -m` can run"
            )
        return
    if request.options.world_size is not None:
        if not os.path.isfile(request.cwd / first):
            raise UsageError(
                f"the script {first!r} does not exist; -n expects a Python file and its "
                "arguments, as in `pgsim run -n 2 train.py --steps 3`"
            )
        return
    program = str(request.cwd / first) if os.sep in first else first
    if shutil.which(program, path=request.environment["PATH"]) is None:
        hint = "; for a script, use -n or `python SCRIPT`" if first.endswith(".py") else ""
        raise UsageError(f"the command {first!r} is not a program that can be run{hint}")

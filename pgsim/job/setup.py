"""Writes what a run's folder holds before its job starts."""

import json
import platform
import time

from pgsim.base.secrets import Secrets
from pgsim.base.version import __version__
from pgsim.job.environment import tuning_in
from pgsim.job.request import Request
from pgsim.native.installation import Torch
from pgsim.native.libraries import Libraries
from pgsim.record.folder import RunFolder, write_private, write_whole
from pgsim.record.job_file import JobFile
from pgsim.record.state import create_state
from pgsim.report.conclusion import Setup
from pgsim.report.private import Private
from pgsim.report.run import FORMAT


def write_for_the_job(
    folder: RunFolder, request: Request, torch: Torch, libraries: Libraries
) -> None:
    start_ns = time.monotonic_ns()
    JobFile(
        start_ns=start_ns,
        seed=request.plan.seed,
        options=request.options.as_json(),
        faults=request.plan.native_faults(start_ns),
        survey=request.survey,
        simulates_devices=request.simulates_devices,
        built_for=torch.identity,
        libraries=[str(libraries.core_folder), str(libraries.torch_folder)],
    ).write(folder)
    create_state(folder)
    if request.spawned_call is not None:
        write_private(folder.spawned_call, request.spawned_call)


def write_for_a_replay(
    folder: RunFolder, request: Request, torch: Torch, secrets: Secrets
) -> Setup:
    """With these, even a run that is cut short can be opened and repeated."""
    tuning = tuning_in(request.environment)
    setup = {
        "command": secrets.shown_command(request.command),
        "cwd": str(request.cwd),
        "options": {**request.options.as_json(), "expect": request.expect},
        "versions": {"pgsim": __version__, **torch.versions, "python": platform.python_version()},
        "environment": secrets.shown_environment(tuning),
    }
    write_whole(folder.setup, json.dumps({"format": FORMAT, **setup}, indent=2))
    Private(request.command, {**request.given_variables, **tuning}).write(folder)
    write_whole(folder.plan, request.plan.to_json())
    return setup

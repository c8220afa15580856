"""`pgsim demo`: a 4-rank job, a fault and the verdict."""

import os
import re
import tempfile
from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.job.relay import Outlet
from pgsim.job.request import make_request
from pgsim.job.supervisor import supervise
from pgsim.native.installation import choose_vendor, find_torch
from pgsim.report.summary import summarize
from pgsim.vendors import ADVISED, VENDORS

_FAULT = "hang rank=2 step=3"
# On an NPU the device times out before the watchdog does.
_TIMEOUT = re.compile(
    r"ProcessGroup\w+\.cpp:\d+\] .*Watchdog caught collective operation timeout.*"
    r"|WorkNCCL\.cpp:\d+\] .*Operation timed out after.*"
    r"|EI0002: .*?times out\."
)
_INTRODUCTION = f"""\
A plain DDP job trains on 4 simulated devices, with the fault '{_FAULT}'.
Its timeouts are the stock ones, and the wait for them is skipped.
Of torch's long error output, only the timeouts are shown.
"""


class _Digest:
    """Prints the job's own lines and each rank's timeout, as they come."""

    def __init__(self) -> None:
        self._partial = b""
        self._shown: set[str] = set()

    def __call__(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in (raw.decode(errors="replace") for raw in lines):
            if line.startswith(("4 ranks on", "step ")):
                print(f"  {line}", flush=True)
            elif (
                (timeout := _TIMEOUT.search(line))
                and timeout[0] not in self._shown
                and "terminated" not in line
            ):
                self._shown.add(timeout[0])
                print(f"  {timeout[0]}", flush=True)


def run_demo() -> int:
    if not choose_vendor().has_device:
        find_torch(ADVISED.device)  # Gloo has no watchdog to show, so say how to get one.
    print(_INTRODUCTION, flush=True)
    # The user's own settings could turn off what the demo shows.
    tuning = tuple(prefix for vendor in VENDORS for prefix in vendor.tuning_prefixes)
    environment = {name: text for name, text in os.environ.items() if not name.startswith(tuning)}
    with tempfile.TemporaryDirectory(prefix="pgsim-demo-") as folder:
        request = make_request(
            [Path(__file__).with_name("train.py")],
            world_size=4,
            faults=[_FAULT],
            out=folder,
            env=environment,
        )
        run = supervise(request, [Outlet(_Digest())])
        output = run.output
    if run.interrupted_by:
        return run.exit_code
    print(f"\n{summarize(run, with_folder=False)}")
    if run.errors or run.outcome != "failed" or not _TIMEOUT.search(output):
        raise PgsimError(f"the demo did not end as it should. Its output ended:\n{output[-4000:]}")
    print(
        "One rank hung, its peers blocked, and the backend's own timeout ended the job. Now yours:"
    )
    print(f"  pgsim run --fault '{_FAULT}' -- torchrun --nproc-per-node 4 train.py")
    return 0

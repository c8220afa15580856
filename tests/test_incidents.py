"""Runs the commands in docs/incidents.md."""

import os
import re
import subprocess
import sysconfig

import pytest
from conftest import DEVICE, ROOT

pytestmark = [pytest.mark.every_device, pytest.mark.slow]

TIMEOUT = r"Watchdog caught collective operation timeout: WorkNCCL\(SeqNum=\d+"
# For each command under a heading: its exit status, and patterns. One with "!" must be absent.
SYMPTOMS = {
    "Sizes differ between ranks": [(1, TIMEOUT), (0, "right: False", "!right: True")],
    "A peer dies": [
        (1, r"ncclRemoteError[\s\S]*IBV_WC_RETRY_EXC_ERR", f"!{TIMEOUT}"),
        (1, r"ncclRemoteError[\s\S]*Connection closed by remote peer", f"!{TIMEOUT}"),
        (1, TIMEOUT, "!ncclRemoteError"),
    ],
    "InfiniBand retries run out": [
        (
            1,
            r"ncclRemoteError.*\n.*\nNET/IB: Got completion .*status=IBV_WC_RETRY_EXC_ERR",
        ),
        (0, r"\[1\] step 6"),
    ],
    "A device error poisons the context": [
        (1, "watchdog thread terminated with exception: CUDA error: an illegal memory access")
    ],
    "The watchdog is stuck": [(1, "got stuck for 480 seconds", "Terminating the process after")],
    "The dump waits for the GIL": [(1, TIMEOUT, "Rank 1. Could not acquire GIL within 300 ms")],
    "Creating a communicator ignores the timeout": [
        (124, "rank 0: stuck with no timer", "!Watchdog")
    ],
    "Destroy hangs, and the guilty rank leaves no dump": [
        (1, TIMEOUT, r"!destroyed after \d\d? s", "dumps: rank_0$")
    ],
    "Abort hangs when two communicators are stuck": [
        (1, "ProcessGroup abort timed out"),
        (1, "ProcessGroup abort timed out"),
        (0, "aborted"),
    ],
    "Two ranks on one GPU": [
        (1, "DistBackendError", "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device")
    ],
    "Both sides send first": [(1, f"{TIMEOUT}, OpType=SEND"), (0, "exchanged 1000000")],
    "A NaN that does not recur": [
        (1, r"\[1\] found NaN", r"!\[0\] found NaN"),
        (0, "replicas agree: False"),
    ],
    "A straggler": [(0, r"\[0\] waits.*True", r"\[1\] waits.*False")],
    "Shared memory is too small": [
        (1, r"ncclSystemError[\s\S]*Error while creating shared memory segment")
    ],
    "A restart reads the previous attempt's communicator id": [
        (1, "socketPollConnect: .*Connection refused", "id of an earlier attempt in the store")
    ],
    "NPU: execution timeout": [(1, "EI0002")],
    "NPU: link set-up timeout": [(1, r"HcclAllreduce[\s\S]*EI0006"), (0, "!EI0006")],
    "NPU: restarted too soon": [(1, "EJ0001.*Failed to initialize the HCCP process")],
    "NPU: a link error, FORCE STOP and recovery in place": [(0, "LINK ERROR", "FORCE STOP")],
}


def documented_commands():
    for section in (ROOT / "docs" / "incidents.md").read_text().split("\n## ")[1:]:
        heading = section.partition("\n")[0]
        commands = re.findall(r"^.*pgsim run .*$", section, re.MULTILINE)
        if heading.startswith("NPU") == (DEVICE == "npu"):
            for command, symptoms in zip(commands, SYMPTOMS[heading], strict=True):
                yield pytest.param(command, symptoms, id=heading)


@pytest.mark.parametrize(("command", "symptoms"), list(documented_commands()))
def test_shows_its_symptoms(tmp_path, command, symptoms):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    result = subprocess.run(
        ["bash", "-c", command],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    dumps = sorted(dump.name for dump in tmp_path.glob("*/*/dumps/*") if dump.stat().st_size)
    output = f"{result.stdout}dumps: {' '.join(dumps)}"
    status, *patterns = symptoms
    wrong = [p for p in patterns if bool(re.search(p.lstrip("!"), output)) == p.startswith("!")]
    assert (result.returncode, wrong) == (status, []), output

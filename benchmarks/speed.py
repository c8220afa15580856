"""Measures the speed and memory targets for this environment's device. Exits 1 if one is missed."""

import contextlib
import json
import os
import re
import statistics
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from pgsim.native.build import ensure_built

HERE = Path(__file__).resolve().parent
JOB = str(HERE / "small_transformer.py")
TORCHRUN = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node"]
ENVIRONMENT = {
    **os.environ,
    "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
    "OMP_NUM_THREADS": "1",
}
NO_DEVICE = ["env", "CUDA_VISIBLE_DEVICES=", "TORCH_DEVICE_BACKEND_AUTOLOAD=0"]
LONG_WAITS = """
import sys, time, torch.distributed as dist
dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
time.sleep(10**6 * dist.get_rank())
dist.barrier() if sys.argv[1] == "barrier" else store.get("none")
"""


@dataclass(frozen=True)
class Measurement:
    seconds: float
    output: str
    peak_bytes: int


def measure(*command: str, status: int = 0, samples_memory: bool = False) -> Measurement:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        began, peak = time.monotonic(), 0
        process = psutil.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
        while samples_memory and process.poll() is None:
            peak = max(peak, proportional_bytes(process))
        actual, seconds = process.wait(), time.monotonic() - began
        log.seek(0)
        output = log.read()
    if actual != status:
        sys.exit(f"{output[-3000:]}\n{' '.join(command)} exited with {actual}, not {status}")
    return Measurement(seconds, output, peak)


def proportional_bytes(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in root.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def median_seconds(*command: str, status: int = 0) -> float:
    return statistics.median(measure(*command, status=status).seconds for _ in range(3))


def main() -> int:
    is_npu = ensure_built().device == "npu"
    run, pair = ["pgsim", "run"], ["--", *TORCHRUN, "2"]
    many = [*run, "--hosts", "2" if is_npu else "1", "-n", "64", JOB, "2"]
    output = measure(*run, *pair, str(HERE / "data_path.py")).output
    ratios = json.loads(re.findall("ratios (.*)", output)[0])
    clean = median_seconds(*run, *pair, JOB, "6")
    hang = median_seconds(*run, "--fault", "hang rank=1 step=3", *pair, JOB, "6", status=1)
    eight = median_seconds(*run, "-n", "8", JOB, "2")
    with tempfile.NamedTemporaryFile("w", suffix=".py") as waits:
        print(LONG_WAITS, file=waits, flush=True)
        barrier, store = (
            measure(*run, "-n", "2", waits.name, wait, status=1) for wait in ("barrier", "store")
        )
    rows = [
        ("a hang into the default timeout / the clean job", hang / clean, 1.5),
        *((f"all_reduce of {n} / Gloo", ratios[n], 0.5) for n in ("4 B", "1 MiB", "16 MiB")),
        ("a training step / on CPU tensors", ratios["step"], 1.2),
        (
            "8 ranks / torchrun with Gloo",
            eight / measure(*NO_DEVICE, *TORCHRUN, "8", JOB, "2").seconds,
            0.25,
        ),
        ("64 ranks / 8 ranks", measure(*many).seconds / eight, 4),
        ("64 ranks, GiB", measure(*many, samples_memory=True).peak_bytes / 2**30, 4),
        ("the hang, real seconds", hang, 30),
        ("Gloo's 30 minute barrier, real seconds", barrier.seconds, 30),
        ("the store's 30 minute timeout, real seconds", store.seconds, 30),
    ]
    for name, value, most in rows:
        print(f"{'ok  ' if value <= most else 'MISS'} {name}: {value:.2f} (at most {most})")
    return any(value > most for _, value, most in rows)


if __name__ == "__main__":
    sys.exit(main())

"""Measures the speed and memory targets for this environment's device. Exits 1 if one is missed."""

import json
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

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


def measure(*command: str, status: int = 0) -> Measurement:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        began, before, peak = time.monotonic(), bytes_in_use(), 0
        process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=log, stderr=log)
        while process.poll() is None:
            peak = max(peak, bytes_in_use() - before)
            time.sleep(0.02)
        actual, seconds = process.returncode, time.monotonic() - began
        log.seek(0)
        output = log.read()
    if actual != status:
        sys.exit(f"{output[-3000:]}\n{' '.join(command)} exited with {actual}, not {status}")
    return Measurement(seconds, output, peak)


def bytes_in_use() -> int:
    """Of the whole machine, as a look at each of many ranks is too slow to catch their peak."""
    fields = r"^(?:AnonPages|Shmem|PageTables|KernelStack): +(\d+)"
    return sum(map(int, re.findall(fields, Path("/proc/meminfo").read_text(), re.MULTILINE))) << 10


def median_seconds(*command: str, status: int = 0) -> float:
    return statistics.median(measure(*command, status=status).seconds for _ in range(3))


def main() -> int:
    is_npu = ensure_built().device == "npu"
    run, pair = ["pgsim", "run"], ["--", *TORCHRUN, "2"]
    many = measure(*run, "--hosts", "2" if is_npu else "1", "-n", "64", JOB, "2")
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
        ("64 ranks / 8 ranks", many.seconds / eight, 4),
        ("64 ranks, GiB", many.peak_bytes / 2**30, 4),
        ("the hang, real seconds", hang, 30),
        ("Gloo's 30 minute barrier, real seconds", barrier.seconds, 30),
        ("the store's 30 minute timeout, real seconds", store.seconds, 30),
    ]
    for name, value, most in rows:
        print(f"{'ok  ' if value <= most else 'MISS'} {name}: {value:.2f} (at most {most})")
    return any(value > most for _, value, most in rows)


if __name__ == "__main__":
    sys.exit(main())

"""With every core kept busy, stalls a rank just inside and just past NCCL's 600 s timeout.

verdicts_under_load.py [RUNS_OF_EACH [AT_A_TIME]] exits 1 unless every verdict is right.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pgsim

TRAIN = Path(__file__).resolve().parent.parent / "examples" / "train.py"
TORCHRUN = ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
# It ends by itself if this process is killed.
BUSY = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def is_right(seconds: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        run = pgsim.run([*TORCHRUN, TRAIN], faults=f"stall rank=1 step=3 for={seconds}", out=folder)
        timed_out = "Watchdog caught collective operation timeout" in run.output
        right = (run.exit_code, timed_out) == ((1, True) if seconds > 600 else (0, False))
        print(f"{seconds} s: {'right' if right else run.output}", flush=True)
    return right


def main(runs: str = "50", at_a_time: str = "1") -> int:
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(int(at_a_time)) as pool:
        for _ in os.sched_getaffinity(0):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY])).kill)
        verdicts = list(pool.map(is_right, [595, 605] * int(runs)))
    print(f"{sum(verdicts)} of {len(verdicts)} verdicts are right")
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Shows that the supervisor's memory and the run's folder do not grow with a job's output.

It exits 1 if that memory is over 1.2 times as large for 500 MB of output as for 50 MB.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

MOST = 1.2
FLOOD = "import sys; [sys.stdout.write(('x' * 99 + '\\n') * 100) for _ in range({})]"
SUPERVISOR = """
import json, resource, sys, pgsim
command = ["env", "RANK=0", "WORLD_SIZE=1", sys.executable, "-c", sys.argv[1]]
run = pgsim.run(command, expect="completed", out=sys.argv[2])
print(json.dumps([resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, run.real_seconds]))
"""


def measure(megabytes: int) -> tuple[float, float]:
    """The supervisor's peak memory and the folder's size, in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", SUPERVISOR, FLOOD.format(100 * megabytes), folder]
        memory, seconds = json.loads(subprocess.check_output(command))
        size = sum(file.stat().st_size for file in Path(folder).rglob("*")) / 2**20
    print(f"{megabytes} MB: supervisor {memory:.0f} MiB, folder {size:.0f} MiB, {seconds:.1f} s")
    return memory, size


if __name__ == "__main__":
    (memory, size), (later_memory, later_size) = measure(50), measure(500)
    print(f"ratios: memory {later_memory / memory:.2f}, folder {later_size / size:.2f}")
    sys.exit(later_memory > MOST * memory)

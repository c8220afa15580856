"""Runs the probes on pgsim and on this machine's GPUs, and prints where they differ.

It exits with 1 if any does. A probe that needs more GPUs than there are runs on pgsim alone.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import probes
import torch

import pgsim

PROGRAM = Path(probes.__file__)
_TORCHRUN = [
    sys.executable,
    "-m",
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
]


def jobs() -> list[list[str]]:
    """Probes share a job if they can."""
    together: dict[object, list[str]] = {}
    for name, probe in probes.PROBES.items():
        together.setdefault(name if probe.is_alone else probe.ranks, []).append(name)
    return list(together.values())


def results_in(output: str, names: list[str], has_hung: bool) -> dict[str, str]:
    # The watchdog's abort frees a stuck rank, which may print a result before its process ends.
    in_time, timeout, _ = output.partition("Watchdog caught collective operation timeout")
    printed = dict(re.findall(r"result (\w+) (.*)", in_time))
    has_hung |= bool(timeout)
    return {name: printed.get(name, probes.HANGS if has_hung else "fails") for name in names}


def on_pgsim(names: list[str], out: Path) -> tuple[dict[str, str], pgsim.Run]:
    first = probes.PROBES[names[0]]
    environment = {**os.environ, **first.variables}
    run = pgsim.run(
        [PROGRAM, *names], world_size=first.ranks, env=environment, deadline="20m", out=out
    )
    return results_in(run.output, names, run.outcome == "hung"), run


def on_gpus(names: list[str]) -> dict[str, str]:
    first = probes.PROBES[names[0]]
    if torch.cuda.device_count() < first.ranks:
        return {}
    command = [*_TORCHRUN, f"--nproc-per-node={first.ranks}", PROGRAM, *names]
    environment = {**os.environ, **first.variables}
    with tempfile.TemporaryFile("w+") as log:
        job = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        try:
            job.wait(2 * probes.TIMEOUT_SECONDS + len(names) * probes.LATE_SECONDS)
            has_hung = False
        except subprocess.TimeoutExpired:
            has_hung = True
            job.terminate()  # torchrun then ends its ranks.
            job.wait()
        log.seek(0)
        return results_in(log.read(), names, has_hung)


def main() -> int:
    compared = differences = 0
    for names in jobs():
        with tempfile.TemporaryDirectory() as folder:
            simulated, _ = on_pgsim(names, Path(folder))
        real = on_gpus(names)
        for name in names:
            differs = real.get(name, simulated[name]) != simulated[name]
            compared, differences = compared + (name in real), differences + differs
            seen = real.get(name, "not run")
            print(f"{'DIFFERS ' if differs else ''}{name}: pgsim {simulated[name]}; GPUs {seen}")
    print(
        f"{compared} of {len(probes.PROBES)} probes ran on GPUs, and {differences} of those differ"
    )
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())

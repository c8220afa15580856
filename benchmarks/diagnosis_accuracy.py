"""Injects seeded single faults into a 4-rank job, and counts whom the diagnosis names.

diagnosis_accuracy.py [FAULTS [SEED [DEVICE]]] exits 1 unless 95% are right and none is wrong.
"""

import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pgsim
from pgsim.devices import choose_vendor
from pgsim.faults.spec import parse_fault

TRAIN = Path(__file__).resolve().parent.parent / "examples" / "train.py"
ANYWHERE = ["", "phase=forward", "phase=backward", "phase=optimizer", "op=all_reduce", "op=barrier"]
AT_A_CALL = ["op=all_reduce", "op=barrier"]
# Every kind that strikes one rank, but dump_stall, which alone changes nothing that a job does.
KINDS = {
    "hang": ([""], AT_A_CALL),
    "comm_error": (["code=remote", "code=system", "code=internal"], AT_A_CALL),
    "init_error": (["code=remote", "code=system"], [""]),
    "skip": ([""], AT_A_CALL),
    "corrupt": (
        [f"with={w} in={i}" for w in ("nan", "inf", "bitflip") for i in ("input", "output")],
        ["op=all_reduce"],
    ),
    "slow": (["by=200ms", "by=5s", "by=20m"], AT_A_CALL),
    "device_error": (["code=ecc", "code=illegal_address", "code=assert", "code=lost"], ANYWHERE),
    "uce": ([""], ANYWHERE),
    "oom": ([""], ANYWHERE),
    "watchdog_stall": ([""], ANYWHERE),
    "stall": (["", "gil=true", "for=30s"], ANYWHERE),
    "raise": ([""], ANYWHERE),
    "exit": (["code=0", "code=3"], ANYWHERE),
    "kill": ([f"signal={name}" for name in ("KILL", "TERM", "STOP", "SEGV", "ABRT")], ANYWHERE),
}


def draw_fault(draw: random.Random, device: str) -> tuple[str, int]:
    while True:
        kind, rank = draw.choice(list(KINDS)), draw.randrange(4)
        step = f"step={draw.randint(1, 5)}" * (kind != "init_error")
        spec = " ".join(
            " ".join([kind, f"rank={rank}", step, *map(draw.choice, KINDS[kind])]).split()
        )
        try:
            parse_fault(spec).require_possible_on(device)
            return spec, rank
        except pgsim.UsageError:
            continue


def verdict_on(spec: str, rank: int, device: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [TRAIN, "--checkpoint", "{PGSIM_SCRATCH}/state"]
        run = pgsim.run(
            command, world_size=4, faults=spec, device=device, deadline="40m", out=folder
        )
    culprits = run.diagnosis.culprits
    verdict = "right" if culprits == [rank] else "wrong" if culprits else "nobody"
    print(f"{verdict:6} {spec}: {run.outcome}: {run.diagnosis.summary}\n", end="", flush=True)
    return verdict


def main(count: str = "100", seed: str = "0", device: str | None = None) -> int:
    draw, device = random.Random(int(seed)), choose_vendor(device).device
    faults = [draw_fault(draw, device) for _ in range(int(count))]
    with ThreadPoolExecutor(2) as pool:
        verdicts = Counter(pool.map(lambda fault: verdict_on(*fault, device), faults))
    print(", ".join(f"{verdicts[name]} {name}" for name in ("right", "wrong", "nobody")))
    return verdicts["right"] < 0.95 * len(faults) or verdicts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

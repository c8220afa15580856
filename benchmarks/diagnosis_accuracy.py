"""Gives a 4-rank job one seeded fault or bug at a time, and counts whom the diagnosis names.

diagnosis_accuracy.py [CASES [SEED [DEVICE]]] exits 1 unless 97% are right and none is wrong.
"""

import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pgsim
from pgsim.faults.spec import parse_fault
from pgsim.native.installation import choose_vendor

TRAIN = Path(__file__).with_name("buggy_trainer.py")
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
    "raise": (["", "message='read timed out'", "message='Connection closed by peer'"], ANYWHERE),
    "exit": (["code=0", "code=3"], ANYWHERE),
    "kill": ([f"signal={name}" for name in ("KILL", "TERM", "STOP", "SEGV", "ABRT")], ANYWHERE),
}


BUGS = [
    *("raises", "raises_with_a_call_queued", "aborts_with_a_call_queued"),
    *("exits_with_a_call_queued", "deadlocks", "leaves_a_call_out", "sends_another_size"),
    *("calls_another_operation", "loads_a_nan", "clips_alone", "passes_another_list"),
    "misses_a_monitored_barrier",
]
SHARE_OF_BUGS = 0.4
SHARE_WITH_A_BYSTANDER = 0.5


class Case(NamedTuple):
    culprit: int
    faults: list[str]
    arguments: list[str]


def draw_case(draw: random.Random, device: str) -> Case:
    (rank, bystander), step = draw.sample(range(4), 2), draw.randint(1, 5)
    faults, arguments = [], [f"--step={step}"]
    if draw.random() < SHARE_OF_BUGS:
        arguments += [f"--bug={draw.choice(BUGS)}", f"--rank={rank}"]
    else:
        faults = [draw_fault(draw, device, rank, step)]
    # Beside a fault that only delays a rank, a late bystander would be as much to blame.
    only_delays = any(fault.startswith("slow") or "for=" in fault for fault in faults)
    if draw.random() < SHARE_WITH_A_BYSTANDER and not only_delays:
        arguments += [f"--late-rank={bystander}", f"--late-by={draw.choice([5, 20, 90])}"]
    return Case(rank, faults, arguments)


def draw_fault(draw: random.Random, device: str, rank: int, step: int) -> str:
    while True:
        kind = draw.choice(list(KINDS))
        when = "" if kind == "init_error" else f"step={step}"
        spec = " ".join(filter(None, [kind, f"rank={rank}", when, *map(draw.choice, KINDS[kind])]))
        try:
            parse_fault(spec).require_possible_on(device)
            return spec
        except pgsim.UsageError:
            continue


def verdict_on(case: Case, device: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        run = pgsim.run(
            [TRAIN, *case.arguments],
            world_size=4,
            faults=case.faults,
            device=device,
            deadline="40m",
            out=folder,
        )
    culprits = run.diagnosis.culprits
    verdict = "right" if culprits == [case.culprit] else "wrong" if culprits else "nobody"
    what = " ".join([*case.faults, *case.arguments])
    print(f"{verdict:6} {what}: {run.outcome}: {run.diagnosis.summary}\n", end="", flush=True)
    return verdict


def main(count: str = "100", seed: str = "0", device: str | None = None) -> int:
    draw, device = random.Random(int(seed)), choose_vendor(device).device
    cases = [draw_case(draw, device) for _ in range(int(count))]
    with ThreadPoolExecutor(2) as pool:
        verdicts = Counter(pool.map(lambda case: verdict_on(case, device), cases))
    print(", ".join(f"{verdicts[name]} {name}" for name in ("right", "wrong", "nobody")))
    return verdicts["right"] < 0.97 * len(cases) or verdicts["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

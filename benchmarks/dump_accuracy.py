"""Hangs a job at a seeded place, and counts whom its dumps alone lead to.

dump_accuracy.py [CASES [SEED]] compares `pgsim diagnose` with torchfrtrace, and exits 1 if pgsim
names a wrong rank.
"""

import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pgsim

JOB = Path(__file__).with_name("pipeline_trainer.py")
CALLS = ["op=send", "op=recv", "op=all_gather_into_tensor", "group=tensor", "group=default_pg"]
KINDS = {
    "stall": [*CALLS, "phase=backward", "phase=optimizer"],
    "stall gil=true": [*CALLS, "phase=backward", "phase=optimizer"],
    "kill signal=STOP": CALLS,
    "hang": CALLS,
    "watchdog_stall": CALLS,
}
VERDICTS = ("right", "wrong", "nobody")


class Case(NamedTuple):
    culprit: int
    fault: str
    style: str
    is_timed: bool


def draw_case(draw: random.Random) -> Case:
    kind, rank = draw.choice(list(KINDS)), draw.randrange(4)
    fault = f"{kind} rank={rank} step={draw.randint(2, 5)} {draw.choice(KINDS[kind])}"
    return Case(rank, fault, draw.choice(["plain", "batched"]), draw.random() < 0.25)


def named_by_torch(dumps: Path) -> list[int]:
    """Every rank that it calls missing or a culprit."""
    tool = [sys.executable, "-m", "torch.distributed.flight_recorder.fr_trace"]
    words = [*tool, dumps, "--prefix", "rank_", "--allow-incomplete-ranks"]
    log = subprocess.run(words, capture_output=True, text=True, check=False).stderr
    lists = re.findall(r"missing ranks: \{(.*?)\}|Culprit rank (\d+)", log)
    return sorted({int(rank) for pair in lists for rank in re.findall(r"\d+", " ".join(pair))})


def verdicts_on(case: Case) -> tuple[str, ...]:
    timing = {"TORCH_NCCL_ENABLE_TIMING": str(int(case.is_timed))}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pgsim.run(
            [JOB, case.style],
            world_size=4,
            faults=case.fault,
            out=folder / "run",
            env={**os.environ, **timing, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "2000"},
            deadline="2m",
        )
        dumps = shutil.copytree(folder / "run" / "dumps", folder / "dumps")
        try:
            found = pgsim.diagnose(dumps, out=folder / "found").diagnosis
            ours, summary = found.culprits, found.summary
        except pgsim.UsageError:
            ours, summary = [], "no rank wrote a dump"
        answers = ours, named_by_torch(dumps)
    verdicts = tuple(
        "right" if a == [case.culprit] else "wrong" if a else "nobody" for a in answers
    )
    print(f"{verdicts[0]:6} {verdicts[1]:6} {case}: {summary}\n", end="", flush=True)
    return verdicts


def main(count: str = "100", seed: str = "0") -> int:
    draw = random.Random(int(seed))
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(verdicts_on, [draw_case(draw) for _ in range(int(count))]))
    tallies = [Counter(column) for column in zip(*rows, strict=True)]
    for name, tally in zip(("pgsim", "torchfrtrace"), tallies, strict=True):
        print(f"{name}: " + ", ".join(f"{tally[verdict]} {verdict}" for verdict in VERDICTS))
    return tallies[0]["wrong"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Measures a warm trial and a marked test against a first run. Exits 1 if a target is missed.

python benchmarks/trials.py [trainer]

With `trainer`, which needs the environment of `make stacks`, it measures a search of Hugging Face
Trainer with and without warm servers.
"""

import re
import sys
import tempfile
from pathlib import Path

from speed import HERE, measure, median_seconds

from pgsim.native.build import ensure_built

EXAMPLES = HERE.parent / "examples"
PGSIM = [sys.executable, "-m", "pgsim"]
TRIALS, TESTS, TRAINER_TRIALS = 40, 20, 12
SUITE = f"""
import pytest, torch, torch.distributed as dist

@pytest.mark.parametrize("case", range({TESTS}))
@pytest.mark.pgsim(world_size=2, faults="kill rank=1 step=2", expect="failed")
def test_a_death_fails_the_job(rank, case):
    torch.accelerator.set_device_index(rank)
    device = torch.accelerator.current_accelerator()
    dist.init_process_group(dist.get_default_backend_for_device(device))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3):
        model(torch.ones(4, device=device)).sum().backward()
        optimizer.step()
"""


def search(trials: int, job: list[str], *before: str) -> tuple[float, list[int]]:
    """Its real time, and the second at which each trial ended."""
    options = ["--out=search", "--seed=1", f"--trials={trials}", "--jobs=1", "--kind=kill"]
    # With this property the status is 0 even if a restart fails.
    done = measure(*before, *PGSIM, "explore", *options, "--property=never-hangs", *job)
    ends = [int(second) for second in re.findall(r"\[ *(\d+) s\] trial", done.output)]
    if len(ends) != trials:
        sys.exit(f"{done.output[-3000:]}\nthe search did not make {trials} trials")
    return done.seconds, ends


def plain_rows() -> list[tuple[str, float, float]]:
    script = [str(EXAMPLES / "flawed_trainer.py"), "{PGSIM_SCRATCH}", "--fixed"]
    job = ["-n2", "--restarts=1", *script]
    first = median_seconds(*PGSIM, "run", "--out=run", "--fault=kill rank=1 step=3", *job)
    with tempfile.TemporaryDirectory() as folder:
        (suite := Path(folder, "test_many.py")).write_text(SUITE)
        tests = measure(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", str(suite))
    return [
        ("a trial / a first run", search(TRIALS, job)[0] / TRIALS / first, 0.25),
        ("a marked test / a first run", tests.seconds / TESTS / first, 0.25),
    ]


def trainer_rows() -> list[tuple[str, float, float]]:
    job = ["-n2", "--restarts=1", str(EXAMPLES / "stacks" / "hf_trainer.py"), "{PGSIM_SCRATCH}"]
    warm, cold = (search(TRAINER_TRIALS, job, "env", f"PGSIM_WARM={n}")[1] for n in (1, 0))
    return [("a trial of Trainer / a cold one", (warm[-1] - warm[0]) / (cold[-1] - cold[0]), 0.2)]


def main() -> int:
    if sys.argv[1:] not in ([], ["trainer"]):
        sys.exit(__doc__)
    ensure_built()
    rows = trainer_rows() if sys.argv[1:] else plain_rows()
    for name, value, most in rows:
        print(f"{'ok  ' if value <= most else 'MISS'} {name}: {value:.2f} (at most {most})")
    return any(value > most for _, value, most in rows)


if __name__ == "__main__":
    sys.exit(main())

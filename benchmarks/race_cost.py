"""Measures what the race check costs in time and in memory. Exits 1 if a target is missed."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROUNDS = 61
STEPS_IN_A_ROUND = 10
LONG_RUN = 100_000


def serve(folder: Path) -> None:
    """The job's side. It answers each line, which names a measurement, with a number."""
    import psutil
    import torch
    import torch.distributed as dist
    from small_transformer import make_net, start, train_step

    device = start()
    model = torch.nn.parallel.DistributedDataParallel(make_net(128).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    pinned = torch.randn(8, 32, 128).pin_memory()
    batch = pinned.to(device)
    api = torch.get_device_module(device)
    side, table = api.Stream(), torch.nn.Embedding(64, 8).to(device)
    tokens, losses = torch.arange(8).pin_memory(), torch.zeros(LONG_RUN, device=device)
    descent = torch.optim.SGD(table.parameters(), lr=0.01)

    def seconds(step: Callable[[], object]) -> float:
        return timeit.timeit(step, number=STEPS_IN_A_ROUND)

    def bytes_after(steps: range) -> float:
        """The worst case: the host never waits, and each step writes to a place of its own."""
        for step in steps:
            with api.stream(side):
                indices = tokens.to(device, non_blocking=True)
            api.current_stream().wait_stream(side)
            indices.record_stream(api.current_stream())
            descent.zero_grad()
            (loss := table(indices).square().mean()).backward()
            dist.all_reduce(table.weight.grad, async_op=True).wait()
            descent.step()
            losses[step] = loss.detach()
        return float(psutil.Process().memory_info().rss)

    measurements: dict[str, Callable[[], float]] = {
        "step": lambda: seconds(lambda: train_step(model, optimizer, batch)),
        "pinned": lambda: seconds(
            lambda: train_step(model, optimizer, pinned.to(device, non_blocking=True))
        ),
        "half": lambda: bytes_after(range(LONG_RUN // 2)),
        "rest": lambda: bytes_after(range(LONG_RUN // 2, LONG_RUN)),
    }
    with (folder / "ask").open() as questions, (folder / "answer").open("w") as answers:
        for line in questions:
            print(measurements[line.strip()](), file=answers, flush=True)
    dist.destroy_process_group()


@contextlib.contextmanager
def job_with(races: str) -> Iterator[Callable[[str], float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.mkfifo(folder / "ask")
        os.mkfifo(folder / "answer")
        options: list[Any] = ["--races", races, "--clock", "real", "--out", folder / "run"]
        command = [sys.executable, "-m", "pgsim", "run", *options, "-n", "1", __file__, folder]
        with (
            subprocess.Popen(command, env={**os.environ, "OMP_NUM_THREADS": "1"}) as job,
            (folder / "ask").open("w") as questions,
            (folder / "answer").open() as answers,
        ):

            def ask(measurement: str) -> float:
                print(measurement, file=questions, flush=True)
                return float(answers.readline())

            yield ask
        if job.returncode:
            sys.exit(f"the job exited with {job.returncode}")


def main() -> int:
    with job_with("fail") as checked, job_with("off") as unchecked:

        def ratio(step: str) -> float:
            """The two take turns, so that a slow spell of the machine hits both."""
            return statistics.median(checked(step) / unchecked(step) for _ in range(ROUNDS))

        rows = [
            ("a training step / with --races off", ratio("step"), 1.1),
            ("the same with a pinned batch", ratio("pinned"), 1.1),
        ]
        half, whole = checked("half"), checked("rest")
        rows.append((f"memory after {LONG_RUN:,} steps / after half of them", whole / half, 1.02))
    for name, value, most in rows:
        print(f"{'ok  ' if value <= most else 'MISS'} {name}: {value:.3f} (at most {most})")
    return any(value > most for _, value, most in rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(Path(sys.argv[1]))
    else:
        sys.exit(main())

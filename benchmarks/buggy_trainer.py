"""A DDP job in which one rank may have a bug in one step, and another may be late in that step."""

import argparse
import os
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

SOUNDS = ["read timed out", "Connection reset by peer", "bad timeout", "the upload was aborted"]

parser = argparse.ArgumentParser()
parser.add_argument("--bug", default="")
parser.add_argument("--rank", type=int, help="which has the bug")
parser.add_argument("--step", type=int, default=1)
parser.add_argument("--late-rank", type=int)
parser.add_argument("--late-by", type=float, default=0)
args = parser.parse_args()

rank = int(os.environ["RANK"])
device = torch.device(torch.accelerator.current_accelerator().type, rank)
torch.accelerator.set_device_index(rank)
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1)).to(device)
optimizer = torch.optim.AdamW(net.parameters(), lr=0.02)
backend = dist.get_default_backend_for_device(device)
dist.init_process_group(backend, device_id=device if backend == "nccl" else None)
model = nn.parallel.DistributedDataParallel(net)


def raise_a_sound_alike() -> None:
    kind = (TimeoutError, ConnectionError, RuntimeError, AssertionError)[args.step % 4]
    raise kind(SOUNDS[(args.step + rank) % len(SOUNDS)])


def with_a_call_queued(crash: Callable[[], object]) -> Callable[[], None]:
    def bug() -> None:
        dist.all_reduce(torch.ones(4, device=device))
        time.sleep(2)
        crash()

    return bug


# Each runs on the one rank, in place of the step's all_reduce of a metric.
INSTEAD_OF_THE_METRIC: dict[str, Callable[[], object]] = {
    "raises": raise_a_sound_alike,
    "raises_with_a_call_queued": with_a_call_queued(raise_a_sound_alike),
    "aborts_with_a_call_queued": with_a_call_queued(os.abort),
    "exits_with_a_call_queued": with_a_call_queued(lambda: os._exit(3)),
    "deadlocks": threading.Event().wait,
    "leaves_a_call_out": lambda: None,
    "sends_another_size": lambda: dist.all_reduce(torch.ones(5, device=device)),
    "calls_another_operation": lambda: dist.broadcast(torch.ones(4, device=device), 0),
}

for step in range(1, 7):
    is_now = step == args.step
    bug = args.bug if is_now and rank == args.rank else ""
    batch = torch.randn(16, 8, generator=torch.Generator().manual_seed(1000 * step + rank))
    batch = (batch / 0 if bug == "loads_a_nan" else batch).to(device)
    nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True)).backward()
    if bug == "clips_alone":
        nn.utils.clip_grad_value_(net.parameters(), 1e-12)
    torch.accelerator.synchronize()
    optimizer.step()
    optimizer.zero_grad()
    if is_now and rank == args.late_rank:
        print("Watchdog caught collective operation timeout? Not yet.", file=sys.stderr)
        time.sleep(args.late_by)
    if is_now and args.bug == "passes_another_list":
        group = dist.new_group([other for other in range(4) if not bug or other != (rank + 1) % 4])
        dist.all_reduce(torch.ones(4, device=device), group=group)
    if is_now and args.bug == "misses_a_monitored_barrier":
        group = dist.new_group(backend="gloo")
        time.sleep(3600 if bug else 0)
        dist.monitored_barrier(group, timeout=timedelta(minutes=5))
    if bug in INSTEAD_OF_THE_METRIC:
        INSTEAD_OF_THE_METRIC[bug]()
    else:
        dist.all_reduce(torch.ones(4, device=device))
    dist.barrier()
dist.destroy_process_group()

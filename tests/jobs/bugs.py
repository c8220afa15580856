"""Has another bug in each attempt, on three ranks."""

import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device(torch.accelerator.current_accelerator().type, rank)
torch.accelerator.set_device_index(rank)
dist.init_process_group(dist.get_default_backend_for_device(device), timeout=timedelta(minutes=2))
other = dist.new_group(timeout=timedelta(minutes=2))
x = torch.ones(4, device=device)
for group in (None, other):
    dist.all_reduce(x, group=group)
    x.cpu()


def raises_and_blocks_in_clean_up():
    try:
        if rank == 1:
            raise ValueError("bad batch")
        dist.all_reduce(x)
        x.cpu()
    finally:
        dist.destroy_process_group()


def disagrees_on_a_size():
    if rank == 2:
        dist.all_reduce(x[:2])
    else:
        dist.all_reduce(x)


def uses_groups_in_another_order():
    for group in (None, other)[:: -1 if rank == 0 else 1]:
        dist.all_reduce(x, group=group)
        x.cpu()


def drifts_and_dawdles():
    weight = torch.nn.Parameter(x.clone())
    optimizer = torch.optim.SGD([weight], lr=0.1)
    for step in range(3):
        weight.grad = torch.full_like(x, 1 + (rank == 1 and step == 1))
        torch.accelerator.synchronize()
        optimizer.step()
    time.sleep(20 * (rank == 2))
    dist.all_reduce(x)


bugs = [
    raises_and_blocks_in_clean_up,
    disagrees_on_a_size,
    uses_groups_in_another_order,
    drifts_and_dawdles,
]
bugs[int(os.environ["TORCHELASTIC_RESTART_COUNT"])]()
x.cpu()
dist.destroy_process_group()

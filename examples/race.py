"""Takes the largest value of a gradient that is still being summed."""

import torch
import torch.distributed as dist


def step() -> torch.Tensor:
    gradient = torch.ones(1000, device=torch.accelerator.current_accelerator())
    work = dist.all_reduce(gradient, async_op=True)
    largest = gradient.max()
    work.wait()  # One line too late.
    return largest


dist.init_process_group()
torch.accelerator.set_device_index(dist.get_rank())
for _ in range(3):
    step()
dist.destroy_process_group()

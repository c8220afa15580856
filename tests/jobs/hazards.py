"""Does two things that complete here, and that may deadlock on a GPU."""

import time

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
torch.cuda.set_device(rank := dist.get_rank())
one, other = dist.new_group(), dist.new_group()
first, second = torch.ones(2, device="cuda"), torch.ones(2, device="cuda")
for group in (one, other):
    dist.all_reduce(first, group=group)
torch.cuda.synchronize()

if rank == 0:
    dist.all_reduce(first, group=one, async_op=True)
    time.sleep(1)
    second.lgamma_()
    dist.all_reduce(second, group=other)
else:
    dist.all_reduce(second, group=other)
    torch.cuda.synchronize()
    dist.all_reduce(first, group=one)
torch.cuda.synchronize()
dist.destroy_process_group()

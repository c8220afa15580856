"""Puts markup wherever a job's text can reach a report."""

import ctypes
import os

import torch
import torch.distributed as dist

MARKUP = "</script></pre><img src=x onerror=\"document.title='hit'\"><marquee>{{7*7}}\x1b[31m<!--"
rank, attempt = int(os.environ["RANK"]), int(os.environ["TORCHELASTIC_RESTART_COUNT"]) + 1
print(f"{MARKUP}\nprint: rank {rank} says {attempt}")
ctypes.CDLL(None).printf(b"libc: rank %d says %d\n", rank, attempt)
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
group = dist.new_group(group_desc=MARKUP)
x = torch.ones(1, device="cuda")
for step in range(4):
    if (rank, step) == (1, 3):
        raise ValueError(MARKUP)
    dist.all_reduce(x, group=group)
    x.cpu()

"""Rank 1 times the store and Gloo, each just after a call of `cut`."""

import time

import torch
import torch.distributed as dist


def cut():
    pass


dist.init_process_group("nccl")
store, gloo = dist.distributed_c10d._get_default_store(), dist.new_group(backend="gloo")
calls = {
    "store": lambda: store.add("n", 1),
    "gloo": lambda: dist.all_reduce(torch.ones(1), group=gloo),
}
for name, call in calls.items():
    dist.barrier(gloo)
    began = time.monotonic()
    cut()
    call()
    if dist.get_rank() == 1:
        print(name, "waited", time.monotonic() - began > 50, flush=True)
dist.destroy_process_group()

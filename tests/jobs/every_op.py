"""Calls each operation that a fault can name, on two ranks, and prints torch's SeqNum for it."""

import os
import pickle

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
x, both = torch.ones(2, device="cuda"), torch.ones(4, device="cuda")
parts = list(both.chunk(2))
at_root = parts if rank == 0 else None
CALLS = {
    "all_reduce": lambda: dist.all_reduce(x),
    "all_reduce_coalesced": lambda: dist.all_reduce_coalesced(parts),
    "all_gather_into_tensor": lambda: dist.all_gather_single(both, x),
    "all_gather": lambda: dist.all_gather(parts, x),
    "all_to_all_single": lambda: dist.all_to_all_single(x, x.clone()),
    "all_to_all": lambda: dist.all_to_all(parts, [x, x]),
    "barrier": lambda: dist.barrier(device_ids=[rank]),
    "broadcast": lambda: dist.broadcast(x, 0),
    "gather_into_tensor": lambda: dist.gather_single(x, both if rank == 0 else None),
    "gather": lambda: dist.gather(x, at_root),
    "reduce_scatter_tensor": lambda: dist.reduce_scatter_single(x, both),
    "reduce_scatter": lambda: dist.reduce_scatter(x, parts),
    "reduce": lambda: dist.reduce(x, 0),
    "scatter": lambda: dist.scatter(x, at_root),
    "send": lambda: dist.send(x, 0) if rank else dist.recv(x, 1),
    "recv": lambda: dist.recv(x, 0) if rank else dist.send(x, 1),
}
for name, call in CALLS.items():
    call()
    entry = pickle.loads(torch._C._distributed_c10d._dump_nccl_trace(True, False))["entries"][-1]
    if rank == 1:
        print(f"{name} is SeqNum {entry['p2p_seq_id' if entry['is_p2p'] else 'collective_seq_id']}")

side = dist.new_group(group_desc="side")
for _ in range(3):
    dist.all_reduce(x, group=side)
torch.cuda.synchronize()
dist.destroy_process_group()

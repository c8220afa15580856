"""Two pipeline stages of two tensor-parallel ranks: pipeline_trainer.py plain|batched"""

import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
# Only the real time of the benchmark depends on it.
timeout = timedelta(seconds=20)
dist.init_process_group("nccl", timeout=timeout)
stage, other = rank // 2, (rank + 2) % 4
tensor = [dist.new_group(ranks, timeout, group_desc="tensor") for ranks in ([0, 1], [2, 3])][stage]
pipes = [dist.new_group(ranks, timeout, group_desc="pipeline") for ranks in ([0, 2], [1, 3])]
net = torch.nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


def transfer(call, values: torch.Tensor) -> None:
    if sys.argv[1] == "batched":
        works = dist.batch_isend_irecv([dist.P2POp(call, values, other, pipes[rank % 2])])
    else:
        works = [call(values, other, pipes[rank % 2])]
    for work in works:
        work.wait()


for _ in range(6):
    batch = torch.ones(4, 8, device="cuda")
    net(batch).sum().backward()
    if stage:
        transfer(dist.irecv, batch)
    dist.all_reduce(batch, group=tensor)
    dist.all_gather_into_tensor(torch.empty(8, 8, device="cuda"), batch, group=tensor)
    transfer(dist.isend, batch)
    if not stage:
        transfer(dist.irecv, batch)
    dist.all_reduce(net.weight.grad)
    torch.cuda.synchronize()
    optimizer.step()
dist.barrier()
dist.destroy_process_group()

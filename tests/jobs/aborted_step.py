"""aborted_step.py careless|careful: aborts a stuck all_reduce, with an optimizer step behind it."""

import copy
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _abort_process_group

torch.cuda.set_device(rank := int(os.environ["RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
net = torch.nn.Linear(4, 4, bias=False).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    backup = copy.deepcopy(net.state_dict())
    net(torch.full([4], rank + 1.0, device="cuda")).sum().backward()
    dist.all_reduce(net.weight.grad)
    optimizer.step()
    optimizer.zero_grad()
time.sleep(60)
_abort_process_group()
if sys.argv[1] == "careful":
    net.load_state_dict(backup)
torch.save(net.weight, os.path.join(os.environ["PGSIM_SCRATCH"], str(rank)))

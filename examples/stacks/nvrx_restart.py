"""nvidia-resiliency-ext: nvrx_restart.py FOLDER [inprocess].

Under its ft_launcher, each step is a heartbeat. With `inprocess`, the ranks restart by themselves.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from common import RANK, STEPS, batch_of, say, say_weights, small_net
from nvidia_resiliency_ext import fault_tolerance, inprocess

CHECKPOINT = Path(sys.argv[1], "state")


def train(store: dist.Store | None, after_step: Callable[[], None]) -> None:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(
        "nccl", store=store, rank=RANK, world_size=int(os.environ["WORLD_SIZE"])
    )
    net, done = small_net().cuda(), 0
    if CHECKPOINT.exists():
        done, weights = torch.load(CHECKPOINT, map_location="cpu")
        net.load_state_dict(weights)
        say(f"resumed after step {done}")
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(done + 1, STEPS + 1):
        optimizer.zero_grad()
        model(batch_of(step, RANK).cuda()).square().mean().backward()
        optimizer.step()
        state = {name: value.cpu() for name, value in net.state_dict().items()}
        dist.barrier()  # A rank whose all-reduce was aborted must not save what it got.
        if RANK == 0:
            torch.save((step, state), part := CHECKPOINT.with_suffix(".part"))
            part.replace(CHECKPOINT)
        after_step()
    say_weights(net)
    dist.destroy_process_group()


@inprocess.Wrapper(health_check=inprocess.health_check.CudaHealthCheck())
def train_and_restart(call: inprocess.CallWrapper = None) -> None:
    shared = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    train(dist.PrefixStore(f"attempt {call.iteration}", shared), call.ping)


if sys.argv[2:] == ["inprocess"]:
    train_and_restart()
else:
    monitor = fault_tolerance.RankMonitorClient()
    monitor.init_workload_monitoring()
    train(None, monitor.send_heartbeat)
    monitor.shutdown_workload_monitoring()

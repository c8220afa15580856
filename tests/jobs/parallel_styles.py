"""Trains with each of torch's own ways to overlap work, none of which may be taken for a race."""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    FullyShardedDataParallel,
    MixedPrecisionPolicy,
    fully_shard,
)
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

DEVICE = torch.accelerator.current_accelerator().type
WIDTH = 16


def make_net():
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(4))).to(DEVICE)


def train(model):
    """It never reads a value, as that would order everything before it."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = torch.utils.data.DataLoader(torch.randn(24, WIDTH), batch_size=4, pin_memory=True)
    for batch in loader:
        optimizer.zero_grad()
        model(batch.to(DEVICE, non_blocking=True)).square().mean().backward()
        optimizer.step()
    return model


def sharded(shape=(4,), **options):
    mesh = init_device_mesh(DEVICE, shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
    net = make_net()
    for module in (*net, net):
        fully_shard(module, mesh=mesh, **options)
    return net


def ddp():
    train(nn.parallel.DistributedDataParallel(make_net(), bucket_cap_mb=0.001))


def ddp_with_a_hook():
    model = nn.parallel.DistributedDataParallel(
        make_net(), bucket_cap_mb=0.001, gradient_as_bucket_view=True, find_unused_parameters=True
    )
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    train(model)


def fsdp():
    train(FullyShardedDataParallel(make_net(), auto_wrap_policy=ModuleWrapPolicy([nn.Linear])))


def fsdp2():
    train(sharded(mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)))


def fsdp2_offloaded():
    train(sharded(offload_policy=CPUOffloadPolicy()))


def hsdp():
    train(sharded((2, 2)))


def tensor_parallel():
    plan = {str(i): (ColwiseParallel, RowwiseParallel)[i % 2]() for i in range(4)}
    train(parallelize_module(make_net(), init_device_mesh(DEVICE, (4,)), plan))


def pipeline():
    rank, device = dist.get_rank(), torch.device(DEVICE, dist.get_rank())
    schedule = Schedule1F1B(PipelineStage(make_net(), rank, 4, device), 4, nn.MSELoss())
    for _ in range(3):
        batch = torch.randn(8, WIDTH, device=device)
        schedule.step(*[batch][rank:], target=batch if rank == 3 else None)


def pinning_thread():
    rows = torch.randn(64, WIDTH)
    loader = torch.utils.data.DataLoader(rows, batch_size=4, pin_memory=True, num_workers=1)
    sum(batch.to(DEVICE, non_blocking=True) for batch in loader)


def saved():
    dcp.save(train(sharded()).state_dict(), checkpoint_id=os.environ["PGSIM_SCRATCH"])


if __name__ == "__main__":
    dist.init_process_group(f"cpu:gloo,{DEVICE}:{dist.get_default_backend_for_device(DEVICE)}")
    torch.accelerator.set_device_index(dist.get_rank())
    for name in sys.argv[1:]:
        globals()[name]()
    torch.accelerator.synchronize()
    dist.destroy_process_group()

"""Data-parallel training on two ranks, against one CPU process that sees the whole batch."""

import torch
import torch.distributed as dist
from checks import BACKEND, DEVICE, run_checks
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

import pgsim

BATCHES = torch.randn(5, 8, 6, 8, generator=torch.Generator().manual_seed(1))


def make_net():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.Linear(8, 16), layer, nn.Linear(16, 2), nn.Tanh())


def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in batches:
        model(batch).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return [weight.detach() for weight in model.parameters()]


def assert_matches_cpu(model, rank, whole=lambda weight: weight):
    weights = train(model, BATCHES.chunk(2, dim=1)[rank].to(DEVICE))
    expected = train(make_net(), BATCHES)
    assert (expected[0] - make_net()[0].weight).abs().max() > 1e-2, "training changed nothing"
    assert_close([whole(weight).cpu() for weight in weights], expected, rtol=0, atol=1e-5)


def check_ddp(rank):
    dist.init_process_group(BACKEND)
    assert_matches_cpu(nn.parallel.DistributedDataParallel(make_net().to(DEVICE)), rank)


def check_fsdp2(rank):
    net = make_net().to(DEVICE)
    fully_shard(net[1])
    assert_matches_cpu(fully_shard(net), rank, whole=lambda weight: weight.full_tensor())


def check_ddp_on_the_registered_backend(rank):
    group = dist.new_group(backend="pgsim")
    stock = type(dist.group.WORLD._get_backend(torch.device(DEVICE)))
    assert isinstance(group._get_backend(torch.device(DEVICE)), stock)
    model = nn.parallel.DistributedDataParallel(make_net().to(DEVICE), process_group=group)
    assert_matches_cpu(model, rank)
    assert pgsim.SimulatedProcessGroup.of(group).comm_cache_size == 1


def check_ddp_on_a_hands_on_group(rank):
    store = dist.PrefixStore("hands-on", dist.distributed_c10d._get_default_store())
    group = pgsim.SimulatedProcessGroup(BACKEND, store=store, rank=rank, world_size=2)
    model = nn.parallel.DistributedDataParallel(make_net().to(DEVICE), process_group=group)
    assert_matches_cpu(model, rank)
    group.shutdown()


run_checks(globals())
dist.destroy_process_group()

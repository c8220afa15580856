"""Two torchft replicas, which drop a failed step and make a new group with no restart."""

from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from common import RANK, STEPS, batch_of, say, say_weights, small_net
from torchft.coordination import LighthouseServer

torch.cuda.set_device(RANK)
# This group only hands the lighthouse's address round.
dist.init_process_group("gloo")
lighthouse = LighthouseServer(bind="127.0.0.1:0", min_replicas=2) if RANK == 0 else None
dist.broadcast_object_list(
    address := [lighthouse and f"http://127.0.0.1:{lighthouse.address().rpartition(':')[2]}"]
)
store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)

net = small_net().cuda()
adam = torch.optim.AdamW(net.parameters(), lr=0.01)


def load(state: dict[str, dict[str, object]]) -> None:
    net.load_state_dict(state["model"])
    adam.load_state_dict(state["optimizer"])


manager = torchft.Manager(
    pg=torchft.ProcessGroupNCCL(timeout=timedelta(seconds=30)),
    load_state_dict=load,
    state_dict=lambda: {"model": net.state_dict(), "optimizer": adam.state_dict()},
    min_replica_size=2,
    use_async_quorum=False,
    replica_id=str(RANK),
    rank=0,
    world_size=1,
    store_addr="127.0.0.1",
    store_port=store.port,
    lighthouse_addr=address[0],
    hostname="127.0.0.1",
    init_sync=False,
)
model, optimizer = torchft.DistributedDataParallel(manager, net), torchft.Optimizer(manager, adam)
while (done := manager.current_step()) < STEPS:
    optimizer.zero_grad()
    model(batch_of(done, RANK).cuda()).square().mean().backward()
    optimizer.step()
    if manager.current_step() == done:
        say("resumed")
say_weights(net)
dist.barrier()
manager.shutdown()
dist.destroy_process_group()

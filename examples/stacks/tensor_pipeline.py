"""Two pipeline stages of two tensor-parallel ranks, with distributed checkpoints.

tensor_pipeline.py FOLDER
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import RANK, STEPS, batch_of, say, say_weights, small_net
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

folder, device = Path(sys.argv[1]), torch.device("cuda", RANK)
torch.cuda.set_device(device)
mesh = dist.init_device_mesh("cuda", (2, 2), mesh_dim_names=("pipeline", "tensor"))
index = mesh["pipeline"].get_local_rank()
net = parallelize_module(
    small_net().to(device), mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()}
)
optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)
stage = PipelineStage(net, index, 2, device, group=mesh["pipeline"].get_group())
schedule = ScheduleGPipe(stage, 2, loss_fn=torch.nn.functional.mse_loss)


def state() -> dict[str, object]:
    return {
        f"stage {index}": dict(
            zip(("model", "optimizer"), get_state_dict(net, optimizer), strict=True)
        )
    }


# The metadata is written last, so it marks a whole checkpoint.
done = max((int(mark.parent.name) for mark in folder.glob("*/.metadata")), default=0)
if done:
    dcp.load(loaded := state(), checkpoint_id=folder / str(done))
    (own,) = loaded.values()
    set_state_dict(net, optimizer, model_state_dict=own["model"], optim_state_dict=own["optimizer"])
    say("resumed")
for step in range(done + 1, STEPS + 1):
    batch = batch_of(step).to(device)
    schedule.step(target=batch) if index else schedule.step(batch)
    optimizer.step()
    optimizer.zero_grad()
    dcp.save(state(), checkpoint_id=folder / str(step))
say_weights(net)
dist.destroy_process_group()

"""FSDP2, with every distributed checkpoint saved into the same folder: one_folder.py FOLDER"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import RANK, STEPS, batch_of, say, say_weights, small_net
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

folder = Path(sys.argv[1], "checkpoint")
torch.cuda.set_device(RANK)
dist.init_process_group("nccl")
model = fully_shard(small_net().cuda())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)


def state(step: int) -> dict[str, object]:
    weights, moments = get_state_dict(model, optimizer)
    return {"weights": weights, "moments": moments, "step": torch.tensor(step)}


done = 0
if (folder / ".metadata").exists():
    dcp.load(loaded := state(0), checkpoint_id=folder)
    set_state_dict(
        model, optimizer, model_state_dict=loaded["weights"], optim_state_dict=loaded["moments"]
    )
    done = int(loaded["step"])
    say(f"resumed after step {done}")
for step in range(done + 1, STEPS + 1):
    model(batch_of(step, RANK).cuda()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 2 == 0:
        dcp.save(state(step), checkpoint_id=folder)
say_weights(model)
dist.destroy_process_group()

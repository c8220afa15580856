"""A trainer that looks as if it recovers, but has three ordinary bugs. --fixed mends them.

pgsim explore --same 'weights \\w+' -n 2 --restarts 3 examples/flawed_trainer.py {PGSIM_SCRATCH}
"""

import argparse
import hashlib
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path, help="for the checkpoint")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
checkpoint = args.folder / "checkpoint.pt"


def save(step: int) -> None:
    state = {"step": step, "model": net.state_dict(), "optimizer": optimizer.state_dict()}
    if args.fixed:
        torch.save(state, checkpoint.with_suffix(".part"))
        checkpoint.with_suffix(".part").replace(checkpoint)
    else:
        torch.save(state, checkpoint)  # Bug 1: a death in here leaves half a file.


def resume() -> int:
    if not checkpoint.exists():
        return 0
    state = torch.load(checkpoint, map_location="cpu")
    net.load_state_dict(state["model"])
    if args.fixed:  # Bug 2: without this, Adam starts again from no momentum.
        optimizer.load_state_dict(state["optimizer"])
    return state["step"]


def train(step: int) -> None:
    data = torch.Generator().manual_seed(1000 * step + dist.get_rank())
    batch = torch.randn(16, 8, generator=data).to(device)
    optimizer.zero_grad()
    try:
        nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True)).backward()
    except torch.OutOfMemoryError:
        if args.fixed:
            raise
        return  # Bug 3: the other ranks still wait for this one's gradients.
    optimizer.step()


device = torch.device("cpu")
if accelerator := torch.accelerator.current_accelerator(check_available=True):
    device = torch.device(accelerator.type, int(os.environ["LOCAL_RANK"]))
    torch.accelerator.set_device_index(device.index)
dist.init_process_group(dist.get_default_backend_for_device(device))
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1)).to(device)
optimizer = torch.optim.AdamW(net.parameters(), lr=0.02)
done = resume()
model = nn.parallel.DistributedDataParallel(net)

for step in range(done + 1, args.steps + 1):
    train(step)
    # An abort also ends a barrier, so count the ranks before trusting the step.
    dist.all_reduce(present := torch.ones(1, device=device))
    if present.item() != dist.get_world_size():
        raise RuntimeError("a collective was aborted")
    if dist.get_rank() == 0:
        save(step)

flat = nn.utils.parameters_to_vector(net.parameters()).tolist()
print(f"weights {hashlib.sha256(repr(flat).encode()).hexdigest()[:16]}\n", end="")
dist.destroy_process_group()

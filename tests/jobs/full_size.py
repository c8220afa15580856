"""Uses 24 GiB of tensors in many ways, and prints what came of each."""

import os
import resource
from pathlib import Path

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.accelerator.set_device_index(rank)
device = torch.device(torch.accelerator.current_accelerator().type, rank)
dist.init_process_group(dist.get_default_backend_for_device(device))


def say(name, value):
    os.write(1, f"[{rank}] {name}: {value}\n".encode())


# Integers whose bytes are NaNs go first, and the allocator then hands their block to floats.
torch.full([1 << 20], -1, device=device)
reused = torch.empty(1 << 21, device=device).normal_()
say("reused", (reused.isfinite().all().item(), reused.cpu().isfinite().all().item()))

# Some releases draw again until a comparison finds no value outside the bounds.
torch.nn.init.trunc_normal_(reused, std=0.01, a=-0.03, b=0.03)
say("bounded", ((reused > 0) & (reused < 0.03)).all().item())

weight = torch.randn(1 << 15, 1 << 15, device=device, requires_grad=True)
bias = torch.zeros(8, device=device, requires_grad=True)
optimizer = torch.optim.AdamW([weight, bias], foreach=True)
loss = (torch.ones(1 << 12, 1 << 15, device=device) @ weight).mean() + 2 * bias.sum()
loss.backward()
dist.all_reduce(weight.grad)
(dist.send if rank else dist.recv)(weight.grad, 1 - rank)
optimizer.step()
say("finite", loss.isfinite().item())
say("small", round(bias[0].item(), 4))
counts = torch.arange(1 << 18, device=device)
dist.all_reduce(counts)
say("integers", counts[-1].item())
try:
    weight.detach().add_(torch.ones(3, device=device))
except RuntimeError:
    say("shapes", "checked")
weight.detach().sum(0).topk(2)
# As integers, these would take 4 GiB each.
(weight.detach().view(torch.int32) & 0xFFFF).add_(1).view(torch.float32).sum().item()

if rank == 0:
    path = Path(os.environ["PGSIM_SCRATCH"], "saved.pt")
    torch.save({"large": weight.detach()[: 1 << 12].clone(), "small": bias.detach()}, path)
    say("saved", (path.stat().st_size >> 20, path.stat().st_blocks * 512 < 8 << 20))
    say("loaded", torch.equal(torch.load(path, mmap=True, map_location="cpu")["small"], bias.cpu()))
say("host", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 << 20)
dist.destroy_process_group()

"""A plain DDP job that can resume from a checkpoint. It knows nothing of pgsim.

pgsim run --fault 'hang rank=1 step=3' -n 2 examples/train.py --timeout 10
"""

import argparse
import hashlib
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def say(text: str) -> None:
    sys.stdout.write(f"[{dist.get_rank()}] {text}\n")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--timeout", type=float, help="of collectives, in seconds")
    parser.add_argument("--checkpoint", type=Path, help="saved after each step, and resumed from")
    args = parser.parse_args()

    device = torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        device = torch.device(accelerator.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device.index)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1)).to(device)
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.02)
    backend = dist.get_default_backend_for_device(device)
    dist.init_process_group(backend, device_id=device if backend == "nccl" else None)
    model = nn.parallel.DistributedDataParallel(net)
    if args.timeout:  # Set only now, so that a slow start cannot trip a short one.
        backend, timeout = dist.group.WORLD._get_backend(device), timedelta(seconds=args.timeout)
        getattr(backend, "_set_default_timeout", backend.set_timeout)(timeout)

    done = 0
    if args.checkpoint and args.checkpoint.exists():
        done, weights, moments = torch.load(args.checkpoint, map_location="cpu")
        net.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        say(f"resumed after step {done}")

    for step in range(done + 1, args.steps + 1):
        data = torch.Generator().manual_seed(1000 * step + dist.get_rank())
        batch = torch.randn(16, 8, generator=data).to(device)
        loss = nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        say(f"step {step} loss {loss.item():.4f}")
        if args.checkpoint:
            if dist.get_rank() == 0:
                part = args.checkpoint.with_suffix(".part")
                torch.save((step, net.state_dict(), optimizer.state_dict()), part)
                part.replace(args.checkpoint)
            dist.barrier()

    flat = nn.utils.parameters_to_vector(net.parameters())
    say(f"weights {hashlib.sha256(repr(flat.tolist()).encode()).hexdigest()[:16]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

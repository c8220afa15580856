"""The job that the benchmarks start: small_transformer.py STEPS."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn


def start() -> torch.device:
    device = torch.device("cpu")
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        device = torch.device(accelerator.type, int(os.environ["LOCAL_RANK"]))
        torch.accelerator.set_device_index(device.index)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    return device


def make_net(width: int) -> nn.Module:
    return nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0.0, batch_first=True)


def train_step(model: nn.Module, optimizer: torch.optim.Optimizer, batch: torch.Tensor) -> float:
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def main() -> None:
    device = start()
    model = nn.parallel.DistributedDataParallel(make_net(16).to(device))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(int(sys.argv[1])):
        train_step(model, optimizer, torch.randn(4, 5, 16).to(device))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

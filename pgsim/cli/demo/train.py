"""The job that `pgsim demo` breaks. It is plain PyTorch and knows nothing of pgsim."""

import os

import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
    device = torch.empty(0, device=torch.accelerator.current_accelerator()).device
    net = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05)

    dist.init_process_group(dist.get_default_backend_for_device(device))
    model = nn.parallel.DistributedDataParallel(net)
    group = dist.distributed_c10d._get_default_group()
    if group.rank() == 0:
        print(f"{group.size()} ranks on {type(group._get_backend(device)).__name__}")

    for step in range(1, 6):
        batch = torch.randn(64, 16, device=device)
        loss = nn.functional.mse_loss(model(batch), batch.sum(dim=1, keepdim=True))
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        optimizer.zero_grad()
        value = loss.item()
        if group.rank() == 0:
            print(f"step {step}: loss {value:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""A sharded save that survives a kill, a storage error or a power loss at any of its calls.

    pgsim explore --preset checkpoint --same 'weights \\w+' -n 2 --restarts 2 \\
        examples/durable_save.py {PGSIM_SCRATCH}

Each step has a folder, which counts only once it holds the file `complete`. That is made when every
shard is on the disk, and it is the first thing to go when the folder is removed.
"""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import torch
import torch.distributed as dist

STEPS, SAVE_EVERY = 7, 2
ROOT = Path(sys.argv[1])


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save(step: int, state: dict[str, object]) -> None:
    folder = ROOT / f"step-{step}"
    folder.mkdir(exist_ok=True)
    with (folder / f"rank-{dist.get_rank()}.pt").open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    sync_folder(folder)
    dist.barrier()
    if dist.get_rank() == 0:
        (folder / "complete").touch()
        sync_folder(folder)
        sync_folder(ROOT)
        for older in set(ROOT.glob("step-*")) - {folder}:
            (older / "complete").unlink(missing_ok=True)
            sync_folder(older)
            shutil.rmtree(older)
    # Otherwise a quick rank's next folder could be taken for an older one.
    dist.barrier()


def last_saved_step() -> int:
    steps = (int(mark.parent.name.removeprefix("step-")) for mark in ROOT.glob("step-*/complete"))
    return max(steps, default=0)


def main() -> None:
    torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
    device = torch.device(
        torch.accelerator.current_accelerator().type, int(os.environ["LOCAL_RANK"])
    )
    dist.init_process_group(dist.get_default_backend_for_device(device))
    rank = dist.get_rank()
    torch.manual_seed(0)
    net = torch.nn.Linear(8, 2).to(device)
    model = torch.nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    batches = torch.Generator().manual_seed(rank)

    if done := last_saved_step():
        state = torch.load(ROOT / f"step-{done}" / f"rank-{rank}.pt", map_location="cpu")
        net.load_state_dict(state["net"])
        optimizer.load_state_dict(state["optimizer"])
        batches.set_state(state["batches"])
        sys.stdout.write(f"[{rank}] resumed after step {done}\n")
    for step in range(done + 1, STEPS + 1):
        model(torch.randn(4, 8, generator=batches).to(device)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_EVERY == 0:
            parts = {"net": net.state_dict(), "optimizer": optimizer.state_dict()}
            save(step, {**parts, "batches": batches.get_state()})

    digest = hashlib.sha256(repr([weight.tolist() for weight in net.parameters()]).encode())
    sys.stdout.write(f"[{rank}] weights {digest.hexdigest()[:16]}\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Draws real progress bars, colours and links, until rank 1 stops calling."""

import os
import sys
import time

import torch
import torch.distributed as dist
from rich.console import Console
from rich.progress import Progress
from tqdm import tqdm

torch.cuda.set_device(rank := int(os.environ["RANK"]))
dist.init_process_group("nccl")
x = torch.zeros(1, device="cuda")
console = Console(force_terminal=True, color_system="standard", width=80)
if rank == 0:
    console.print("[bold red]warm[/] see [link=https://example.com/guide]the guide[/link]")
    with Progress(console=console, auto_refresh=False) as progress:
        tasks = [progress.add_task(name, total=5) for name in ("loading", "sharding")]
        for task in tasks * 5:
            progress.update(task, advance=1, refresh=True)
    print("\x1b[32mready\x1b(B\x1b[m")
steps = tqdm(range(300), "training", file=sys.stderr, mininterval=0, miniters=1, disable=rank != 0)
for step in steps:
    if (rank, step) == (1, 200):
        time.sleep(10**4)
    dist.all_reduce(x)
    x.cpu()

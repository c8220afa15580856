"""Loads pgsim and torch with no job, then forks two ranks that join the one in its arguments."""

import os
import socket
import sys

import pgsim
from pgsim.rank.member import join_job

assert "PGSIM_JOB" not in os.environ and "PGSIM_CLOCK" not in os.environ
pgsim.simulate_devices()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

job = {"PGSIM_JOB": sys.argv[1], "PGSIM_CLOCK": sys.argv[2], "WORLD_SIZE": "2"}
with socket.create_server(("127.0.0.1", 0)) as free:
    job.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
for rank in range(2):
    if os.fork() == 0:
        join_job({**job, "RANK": str(rank)})
        torch.cuda.set_device(rank)
        dist.init_process_group("nccl")
        for _ in range(2):
            dist.all_reduce(total := torch.ones(1, device="cuda"))
            print(f"rank {rank} has {total.item()}", flush=True)
        os._exit(0)
sys.exit(max(os.wait()[1] for _ in range(2)) != 0)

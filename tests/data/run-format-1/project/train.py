import torch
import torch.distributed as dist

dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)
for step in range(1, 4):
    dist.all_reduce(total := torch.ones(1, device="cuda"))
    print(f"rank {rank} step {step} total {total.item()}", flush=True)
dist.destroy_process_group()

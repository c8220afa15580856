"""DeepSpeed with ZeRO stage 2: deepspeed_zero.py FOLDER"""

import sys
from pathlib import Path

import deepspeed
import torch
from common import RANK, STEPS, batch_of, say, say_weights, small_net

folder = sys.argv[1]
config = {
    "train_micro_batch_size_per_gpu": 4,
    # DeepSpeed's own Adam is a CUDA extension.
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "torch_adam": True}},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
}
engine, *_ = deepspeed.initialize(model=small_net(), config=config)
if Path(folder, "latest").exists():
    engine.load_checkpoint(folder)
    say("resumed")
for step in range(engine.global_steps + 1, STEPS + 1):
    engine.backward(engine(batch_of(step, RANK).to(engine.device)).square().mean())
    engine.step()
    engine.save_checkpoint(folder)
say_weights(engine.module)
torch.distributed.destroy_process_group()

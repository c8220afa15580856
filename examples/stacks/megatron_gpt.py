"""Megatron-Core's GPT on two tensor-parallel ranks: megatron_gpt.py FOLDER"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from common import RANK, STEPS, say, say_weights
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.models.gpt.gpt_model import GPTModel
from megatron.core.tensor_parallel.random import model_parallel_cuda_manual_seed
from megatron.core.transformer.transformer_config import TransformerConfig


def main(folder: Path) -> None:
    torch.cuda.set_device(RANK)
    dist.init_process_group("nccl")
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    config = TransformerConfig(
        num_layers=1,
        hidden_size=16,
        num_attention_heads=2,
        tensor_model_parallel_size=2,
        hidden_dropout=0,
        attention_dropout=0,
    )
    model = GPTModel(
        config, get_gpt_layer_local_spec(), vocab_size=32, max_sequence_length=8
    ).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    done = max((int(mark.parent.name) for mark in folder.glob("*/metadata.json")), default=0)
    if done:
        model.load_state_dict(
            dist_checkpointing.load(model.sharded_state_dict(), str(folder / str(done)))
        )
        say("resumed")
    for step in range(done + 1, STEPS + 1):
        tokens = torch.randint(32, (2, 8), generator=torch.Generator().manual_seed(step)).cuda()
        model(tokens, torch.arange(8).expand(2, 8).cuda(), None, labels=tokens).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        (folder / str(step)).mkdir(exist_ok=True)
        dist_checkpointing.save(model.sharded_state_dict(), str(folder / str(step)))
    say_weights(model)
    dist.destroy_process_group()


# Megatron writes checkpoints from a spawned process, which imports this file again.
if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Three steps of FSDP2 and AdamW on 7 billion parameters, in blocks with the sizes of Llama 2 7B.

pgsim run --full-size --device-memory 80GiB -n 8 examples/seven_billion.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

WIDTH, HIDDEN, HEADS, LAYERS, WORDS, TOKENS = 4096, 11008, 32, 32, 32000, 4096


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH) for _ in range(2))
        self.heads, self.mix = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.up, self.down = nn.Linear(WIDTH, 2 * HIDDEN, False), nn.Linear(HIDDEN, WIDTH, False)

    def forward(self, stream: torch.Tensor) -> torch.Tensor:
        parts = self.heads(self.norms[0](stream)).unflatten(-1, (3, HEADS, -1))
        seen = nn.functional.scaled_dot_product_attention(
            *parts.permute(2, 0, 3, 1, 4), is_causal=True
        )
        stream = stream + self.mix(seen.transpose(1, 2).flatten(2))
        gate, value = self.up(self.norms[1](stream)).chunk(2, -1)
        return stream + self.down(nn.functional.silu(gate) * value)


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
with torch.device("meta"):
    blocks = [Block() for _ in range(LAYERS)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS, False))
for part in (*blocks, model):
    fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
for weight in model.to_empty(device="cuda").parameters():
    nn.init.normal_(weight, std=0.02)
optimizer = torch.optim.AdamW(model.parameters())

for step in range(1, 4):
    words = torch.randint(WORDS, (1, TOKENS + 1), device="cuda")
    nn.functional.cross_entropy(model(words[:, :-1])[0].float(), words[0, 1:]).backward()
    optimizer.step()
    optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"step {step}")
dist.destroy_process_group()

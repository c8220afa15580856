"""What the recipes share. None of them knows of pgsim."""

import hashlib
import os
import sys

import torch

STEPS = 6
RANK = int(os.environ.get("RANK", 0))


def batch_of(step: int, shard: int = 0) -> torch.Tensor:
    return torch.randn(4, 8, generator=torch.Generator().manual_seed(1000 * step + shard))


def small_net() -> torch.nn.Sequential:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 8))


def say(text: str) -> None:
    sys.stdout.write(f"[{RANK}] {text}\n")


def say_weights(module: torch.nn.Module) -> None:
    parts = (getattr(weight, "_local_tensor", weight) for weight in module.parameters())
    digest = hashlib.sha256(repr([part.tolist() for part in parts]).encode())
    say(f"weights {digest.hexdigest()[:16]}")

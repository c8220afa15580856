"""Points torch_npu's operators at the simulated device."""

import torch

from pgsim.rank.simulation import Simulation


def install(_: Simulation) -> None:
    torch.ops.pgsim.redirect_npu_operators()

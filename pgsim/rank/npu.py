"""Points torch_npu's operators at the simulated device."""

import torch

from pgsim.rank.decompositions import batch_norm, decompose, recurrent
from pgsim.rank.simulation import Simulation


def install(simulation: Simulation) -> None:
    torch.ops.pgsim.redirect_npu_operators()
    decompose([*batch_norm.TABLE, *recurrent.TABLE], "npu", simulation.extension)

"""Times a training step in 16-bit floats against float32. Exits 1 if bfloat16 misses its target.

pgsim run -n 1 benchmarks/half_precision.py
"""

import statistics
import sys
import timeit
from collections.abc import Callable

import torch
from small_transformer import make_net, start, train_step

TARGET = 1.5
ROUNDS = 21


def step_in(dtype: torch.dtype, device: torch.device) -> Callable[[], float]:
    model = make_net(256).to(device, dtype)
    # Adam's epsilon is zero in float16.
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    batch = torch.randn(8, 64, 256).to(device, dtype)
    return lambda: train_step(model, optimizer, batch)


def main() -> int:
    device = start()
    steps = [step_in(dtype, device) for dtype in (torch.float32, torch.bfloat16, torch.float16)]
    rounds = [[timeit.timeit(step, number=3) for step in steps] for _ in range(ROUNDS)]
    bfloat16, float16 = (statistics.median(times[i] / times[0] for times in rounds) for i in (1, 2))
    print(f"bfloat16 / float32: {bfloat16:.2f} (target {TARGET})\nfloat16 / float32: {float16:.2f}")
    torch.distributed.destroy_process_group()
    return bfloat16 > TARGET


if __name__ == "__main__":
    sys.exit(main())

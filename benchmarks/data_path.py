"""On two ranks, times the simulated device against Gloo and the CPU. Rank 0 prints the ratios."""

import json
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from small_transformer import make_net, start, train_step

ROUNDS = 9
SIZES = {"4 B": (1, 300), "1 MiB": (1 << 18, 30), "16 MiB": (1 << 22, 5)}


def main() -> None:
    device = start()
    gloo = dist.new_group(backend="gloo")

    def ratio(prepare: Callable[[torch.device], Callable[[], object]], calls: int) -> float:
        """The two take turns, so that a slow spell of the machine hits both."""
        sides = [prepare(device), prepare(torch.device("cpu"))]
        ratios = []
        for _ in range(ROUNDS):
            ours, theirs = (
                timeit.timeit(s, partial(dist.barrier, gloo), number=calls) for s in sides
            )
            ratios.append(ours / theirs)
        return statistics.median(ratios)

    def training(where: torch.device) -> Callable[[], object]:
        net = make_net(128).to(where)
        optimizer = torch.optim.AdamW(net.parameters(), foreach=True)
        return partial(train_step, net, optimizer, torch.randn(8, 32, 128).to(where))

    def reducing(elements: int, where: torch.device) -> Callable[[], object]:
        x = torch.zeros(elements, device=where)
        if where.type == "cpu":
            return partial(dist.all_reduce, x, group=gloo)
        return lambda: (dist.all_reduce(x), torch.accelerator.synchronize())

    ratios = {name: ratio(partial(reducing, size), calls) for name, (size, calls) in SIZES.items()}
    ratios["step"] = ratio(training, 10)
    if dist.get_rank() == 0:
        print("ratios", json.dumps(ratios))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Public failure reports, reduced to plain PyTorch: incidents.py SCENARIO [ARGUMENT].

docs/incidents.md has the command for each.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from torch import nn

RANK = int(os.environ["RANK"])
DEVICE = torch.accelerator.current_accelerator()


def say(text: str) -> None:
    sys.stdout.write(f"[{RANK}] {text}\n")
    sys.stdout.flush()


def start(device_index: int = int(os.environ["LOCAL_RANK"])) -> torch.Tensor:
    torch.accelerator.set_device_index(device_index)
    dist.init_process_group(dist.get_default_backend_for_device(DEVICE))
    return torch.ones(4, device=DEVICE)


def warm_up(x: torch.Tensor, group: dist.ProcessGroup | None = None) -> None:
    dist.all_reduce(x.clone(), group=group)
    torch.accelerator.synchronize()


def sizes_differ() -> None:
    warm_up(start())
    x = torch.ones(409_600 if RANK == 0 else 409_598, device=DEVICE)
    dist.all_reduce(x)
    say(f"sums are right: {bool((x == dist.get_world_size()).all())}")


def catches_errors() -> None:
    x = start()
    for _ in range(3):
        try:
            warm_up(x)
        except RuntimeError as error:
            say(f"caught {str(error).splitlines()[0]}")
    time.sleep(600)


def absent_at_first_collective() -> None:
    x = start()
    if RANK == 0:
        dist.all_reduce(x)
    time.sleep(10**6)


def destroy_after_exception() -> None:
    x = start()
    warm_up(x)
    try:
        if RANK == 1:
            raise ValueError("bad batch")
        warm_up(x)
    finally:
        began = time.monotonic()
        say("destroying")
        dist.destroy_process_group()
        say(f"destroyed after {time.monotonic() - began:.0f} s")


def two_stuck_groups(how: str) -> None:
    x = start()
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        warm_up(x, group)
    if RANK == 1:
        os._exit(0)
    for group in groups:
        dist.all_reduce(x.clone(), group=group, async_op=True)
    if how == "threads":
        with ThreadPoolExecutor(len(groups)) as threads:
            for group in groups:
                threads.submit(group.abort)
    for group in groups if how == "one_by_one" else [None]:
        dist.distributed_c10d._abort_process_group(group)
    say("aborted")


def same_device() -> None:
    warm_up(start(device_index=0))


def both_send_first(elements: str) -> None:
    x, peer = start(), 1 - RANK
    for call in (dist.send, dist.recv) if RANK else (dist.recv, dist.send):
        call(x, peer)  # Connects the pair.
    x = torch.ones(int(elements), device=DEVICE)
    dist.send(x, peer)
    dist.recv(x, peer)
    say(f"exchanged {x.sum().item():.0f}")
    dist.destroy_process_group()


def checks_gradients() -> None:
    start()
    torch.manual_seed(0)
    net = nn.Linear(8, 1).to(DEVICE)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(4):
        net(torch.randn(4, 8, device=DEVICE)).square().mean().backward()
        for weight in net.parameters():
            if weight.grad.norm().isnan():
                say("found NaN in local grad norm")
                os._exit(1)
            dist.all_reduce(weight.grad)
        optimizer.step()
        optimizer.zero_grad()
    replicas = [None] * dist.get_world_size()
    dist.all_gather_object(replicas, net.weight.tolist())
    say(f"replicas agree: {all(replica == replicas[0] for replica in replicas)}")
    dist.destroy_process_group()


def load_batch() -> torch.Tensor:
    return torch.ones(4, device=DEVICE)


def times_collectives() -> None:
    warm_up(start())
    waits = []
    for _ in range(9):
        batch = load_batch()
        before, after = (torch.Event(DEVICE, enable_timing=True) for _ in range(2))
        before.record()
        dist.all_reduce(batch)
        after.record()
        after.synchronize()
        waits.append(before.elapsed_time(after))
    say(f"waits over 100 ms for a collective: {sorted(waits)[len(waits) // 2] > 100}")
    dist.destroy_process_group()


def connects_late() -> None:
    x = start()
    dist.group.WORLD._get_backend(DEVICE).get_hccl_comm(RANK)
    warm_up(x)


globals()[sys.argv[1]](*sys.argv[2:])

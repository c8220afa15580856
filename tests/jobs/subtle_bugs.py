"""Has another bug in each attempt, on three ranks. Each is easy to blame on the wrong rank."""

import os
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device(torch.accelerator.current_accelerator().type, rank)
LIMIT = timedelta(minutes=5)


def join():
    torch.accelerator.set_device_index(rank)
    dist.init_process_group(dist.get_default_backend_for_device(device), timeout=LIMIT)
    dist.all_reduce(x := torch.ones(4, device=device))
    x.cpu()
    return x


def crash_while_rank_0_is_late(x, crash, late, after):
    time.sleep(late if rank == 0 else 0)
    dist.all_reduce(x)
    if rank == 2:
        time.sleep(after)
        crash()


def raises_what_sounds_like_a_timeout(x):
    def crash():
        raise ConnectionRefusedError("the data server timed out")

    crash_while_rank_0_is_late(x, crash, late=200, after=60)


def aborts_with_a_call_queued(x):
    crash_while_rank_0_is_late(x, os.abort, late=20, after=10)


def prints_the_watchdogs_words(x):
    if rank == 2:
        print("[rank2] Watchdog caught collective operation timeout: WorkNCCL", file=sys.stderr)
    crash_while_rank_0_is_late(x, lambda: os._exit(3), late=20, after=10)


def gives_up_by_its_own_watchdog(x):
    time.sleep(3600 if rank == 1 else 0)
    work, start = dist.all_reduce(x, async_op=True), time.monotonic()
    while not work.is_completed():
        if time.monotonic() - start > 10:
            raise TimeoutError("too slow")
        time.sleep(1)


def load_batch():
    time.sleep(3600)


def misses_a_monitored_barrier(x):
    group = dist.new_group(backend="gloo")
    if rank == 2:
        load_batch()
    dist.monitored_barrier(group, timeout=timedelta(seconds=20))


def misses_a_send_on_gloo(x):
    group = dist.new_group(backend="gloo", timeout=timedelta(seconds=20))
    if rank == 0:
        dist.recv(torch.ones(1), 1, group)
    load_batch()


def passes_another_list_to_new_group(x):
    group = dist.new_group([0, 1] if rank == 1 else [0, 1, 2], timeout=LIMIT)
    dist.all_reduce(x, group=group)


def bypasses_the_wrapper(x):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4).to(device))
    model.module(x * (2 if rank == 1 else 1)).sum().backward()
    torch.accelerator.synchronize()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def never_shares_its_first_weights(x):
    weight = torch.nn.Parameter(x * (2 if rank == 2 else 1))
    weight.grad = x * rank
    dist.all_reduce(weight.grad)
    torch.accelerator.synchronize()
    torch.optim.SGD([weight], lr=0.1).step()


def calls_from_a_second_thread(x):
    if rank == 1:
        thread = threading.Thread(target=lambda: dist.all_reduce(x[:2]))
        thread.start()
        thread.join()
    dist.all_reduce(x)


def calls_on_another_device(x):
    dist.all_reduce(x.to(torch.device(device.type, 5)) if rank == 1 else x)


def gathers_with_a_bad_index(x):
    if rank == 1:
        x.gather(0, torch.tensor([9], device=device)).cpu()
    dist.all_reduce(x)


def sends_to_nobody(x):
    if rank == 0:
        dist.broadcast(x, 0)


if __name__ == "__main__":
    attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
    tensor = join()
    globals()[sys.argv[1 + attempt]](tensor)
    tensor.cpu()
    if attempt + 2 < len(sys.argv):
        dist.barrier()
        time.sleep(3600 if rank else 10)
        os._exit(9)  # So that the next attempt comes.
    dist.destroy_process_group()

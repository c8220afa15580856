"""Small programs whose fate on GPUs pgsim claims to know: probes.py NAME...

They are plain PyTorch, for torchrun. Rank 0 prints each one's result, which `compare.py` collects.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta

import torch
import torch.distributed as dist

HANGS = "hangs"
TIMEOUT_SECONDS = 90
LATE_SECONDS = 30


@dataclass
class Probe:
    run: Callable[[int], object]
    expected: str
    ranks: int = 2
    variables: dict[str, str] = field(default_factory=dict)
    is_alone: bool = False
    """Whether it leaves the job unfit for another."""


PROBES: dict[str, Probe] = {}


def probe(expected: object, ranks: int = 2, is_alone: bool = False, **variables: str) -> Callable:
    def register(run: Callable[[int], object]) -> None:
        alone = is_alone or expected == HANGS or bool(variables)
        PROBES[run.__name__] = Probe(run, str(expected), ranks, variables, alone)

    return register


def ones(*shape: int, **options: object) -> torch.Tensor:
    return torch.ones(shape or (4,), device="cuda", **options)


def settle(group: dist.ProcessGroup | None = None) -> None:
    dist.all_reduce(ones(), group=group)
    torch.cuda.synchronize()


def connected_group(rank: int) -> dist.ProcessGroup:
    """Its collectives are connected, and both directions between ranks 0 and 1."""
    group = dist.new_group()
    settle(group)
    for sender in (0, 1) if rank < 2 else ():
        (dist.send if rank == sender else dist.recv)(ones(), 1 - rank, group=group)
    settle(group)
    return group


def waits(call: Callable[[], object]) -> bool:
    began = time.monotonic()
    call()
    return time.monotonic() - began > LATE_SECONDS / 2


@contextlib.contextmanager
def waiting_for_rank_1(rank: int) -> Iterator[None]:
    """Inside, rank 0's current stream is stuck for a while."""
    settle()
    time.sleep(LATE_SECONDS * (rank == 1))
    dist.all_reduce(ones())
    yield
    settle()


def say_result(name: str, result: object) -> None:
    """In one write, as another rank's warning may come between two."""
    os.write(1, f"result {name} {result}\n".encode())


def error_of(call: Callable[[], object]) -> str:
    try:
        call()
    except RuntimeError as error:
        return " ".join(str(error).split()[:6])
    return "none"


@probe(True)
def first_collective_blocks_the_host(rank: int) -> object:
    group = dist.new_group(device_id=torch.device("cuda", rank))
    time.sleep(LATE_SECONDS * (rank == 1))
    return waits(lambda: dist.all_reduce(ones(), group=group, async_op=True))


@probe(HANGS, ranks=3)
def ring_of_first_sends(rank: int) -> object:
    settle()
    works = [dist.isend(ones(), (rank + 1) % 3), dist.irecv(ones(), (rank - 1) % 3)]
    return all(work.wait() for work in works)


def send_then_receive(rank: int, messages: int) -> object:
    group = connected_group(rank)
    for call in (dist.send, dist.recv):
        for _ in range(messages):
            call(ones(), 1 - rank, group=group)
    return "done"


@probe("done")
def eight_sends_first(rank: int) -> object:
    return send_then_receive(rank, 8)


@probe(HANGS)
def nine_sends_first(rank: int) -> object:
    return send_then_receive(rank, 9)


@probe(HANGS)
def empty_send_left_out(rank: int) -> object:
    group = connected_group(rank)
    for size in (0, 2) if rank == 0 else (2,):
        (dist.send if rank else dist.recv)(ones(size), 1 - rank, group=group)
    return "done"


@probe(True, ranks=3)
def broadcast_passes_along_the_ring(rank: int) -> object:
    dist.broadcast(ones(), 1)
    settle()
    time.sleep(LATE_SECONDS * (rank == 2))
    return waits(lambda: (dist.broadcast(ones(), 1), torch.cuda.synchronize()))


@probe(True)
def destroy_waits_for_another_group(rank: int) -> object:
    spare, stuck = connected_group(rank), connected_group(rank)
    if rank == 0:
        dist.all_reduce(ones(), group=stuck, async_op=True)
    waited = waits(lambda: dist.destroy_process_group(spare))
    if rank == 1:
        time.sleep(LATE_SECONDS)
        dist.all_reduce(ones(), group=stuck)
    return waited


@probe(True)
def large_pageable_copy_waits(rank: int) -> object:
    target, source = ones(1 << 22), torch.ones(1 << 22)
    with waiting_for_rank_1(rank):
        return waits(lambda: target.copy_(source, non_blocking=True))


@probe(HANGS, CUDA_LAUNCH_BLOCKING="1")
def opposite_order_with_blocking_launches(rank: int) -> object:
    groups = [connected_group(rank), connected_group(rank)]
    for group in reversed(groups) if rank else groups:
        dist.all_reduce(ones(), group=group, async_op=True)
    return "done"


@probe("CUDA error: device-side assert triggered", ranks=1, CUDA_LAUNCH_BLOCKING="1")
def blocking_launch_raises_at_its_own_call(rank: int) -> object:
    data, index = ones(), ones(dtype=torch.long) * 9
    say_result(sys.argv[1], " ".join(error_of(lambda: data.gather(0, index)).split()[:5]))
    os._exit(0)


@probe(True)
def ranks_share_a_devices_memory(rank: int) -> object:
    settle()
    before = torch.cuda.mem_get_info()[0]
    settle()
    held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda:0") if rank else None
    settle()
    after = torch.cuda.mem_get_info()[0]
    settle()
    del held
    return before - after > 1 << 30


@probe([0, 4, 4, 8])
def generator_offsets(rank: int) -> object:
    facts = torch.cuda.get_device_properties(rank)
    full = 4 * facts.multi_processor_count * facts.max_threads_per_multi_processor
    generator, moves = torch.cuda.default_generators[rank], []
    for size in (0, 1, full, full + 1):
        before = generator.get_offset()
        ones(size).uniform_()
        moves.append(generator.get_offset() - before)
    return moves


@probe(["none", "Expected all tensors to be on"])
def scalars_on_the_host(rank: int) -> object:
    one = torch.tensor(1)
    return [error_of(lambda: ones() + one), error_of(lambda: ones().index_select(0, one))]


@probe("\"addmm_cuda\" not implemented for 'Long'")
def integer_matmul(rank: int) -> object:
    square = ones(2, 2, dtype=torch.long)
    return error_of(lambda: square @ square)


@probe([3, 3, 1, 1])
def integer_division_by_zero_is_no_error(rank: int) -> object:
    sevens, divisors = ones(2, dtype=torch.long) * 7, torch.tensor([2, 0], device="cuda")
    results = [sevens // divisors, sevens.div(divisors, rounding_mode="trunc")]
    results += [sevens % divisors, sevens.fmod(divisors), sevens // 0]
    return [result[0].item() for result in results][:4]


@probe(True)
def deterministic_mode_refuses_histc(rank: int) -> object:
    torch.use_deterministic_algorithms(True)
    error = error_of(lambda: ones().histc())
    torch.use_deterministic_algorithms(False)
    return "histc_cuda" in error


@probe([False, True, True])
def sync_debug_mode_sees_masks(rank: int) -> object:
    data, mask = ones(), ones(dtype=torch.bool)
    torch.cuda.set_sync_debug_mode("error")
    errors = map(error_of, (lambda: data.masked_fill(mask, 0), data.nonzero, lambda: data[mask]))
    refused = ["synchronizing" in error for error in errors]
    torch.cuda.set_sync_debug_mode("default")
    return refused


def main() -> None:
    rank = int(os.environ["RANK"])
    torch.cuda.set_device(device := torch.device("cuda", rank))
    dist.init_process_group("nccl", device_id=device, timeout=timedelta(seconds=TIMEOUT_SECONDS))
    for name in sys.argv[1:]:
        result = PROBES[name].run(rank)
        settle()
        if rank == 0:
            say_result(name, result)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

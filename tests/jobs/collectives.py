"""Every collective of torch.distributed, on three ranks. The checks run in order."""

import functools
import itertools
import random
from datetime import timedelta

import torch
import torch.distributed as dist
from checks import BACKEND, DEVICE, run_checks
from torch.testing import assert_close

WORLD = 3
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]
# torch_npu refuses to reduce the others.
REDUCIBLE = INTEGERS + (FLOATS + FLOAT8S if DEVICE == "cuda" else FLOATS[:3])
FOLDS = {
    dist.ReduceOp.SUM: torch.add,
    dist.ReduceOp.PRODUCT: torch.mul,
    dist.ReduceOp.MIN: torch.minimum,
    dist.ReduceOp.MAX: torch.maximum,
}


def values_of(rank, count=6, dtype=torch.float32):
    drawn = torch.rand(count, generator=torch.Generator().manual_seed(rank * 1000 + count))
    return (drawn * 5).to(dtype)


def everyones(count=6, dtype=torch.float32):
    return [values_of(rank, count, dtype) for rank in range(WORLD)]


def mine(rank, count=6):
    return values_of(rank, count).to(DEVICE)


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def check_init(rank):
    dist.init_process_group(
        BACKEND, timeout=timedelta(seconds=60), device_id=rank if DEVICE == "cuda" else None
    )
    backend = dist.group.WORLD._get_backend(torch.device(DEVICE))
    assert type(backend).__name__.rstrip("2") == f"ProcessGroup{BACKEND.upper()}"


def check_every_dtype_and_reduction_bit_for_bit(rank):
    sizes = random.Random(5)
    for dtype, (op, fold) in itertools.product(REDUCIBLE, FOLDS.items()):
        if (
            DEVICE == "npu"
            and op == dist.ReduceOp.PRODUCT
            and dtype in (torch.bfloat16, torch.int16)
        ):
            continue  # A 910B refuses these, which ctest checks.
        inputs = everyones(sizes.choice([1, 7, 5000, 70001]), dtype)
        wide = torch.float32 if dtype in FLOAT8S else dtype
        expected = inputs[0]
        for other in inputs[1:]:
            expected = fold(expected.to(wide), other.to(wide)).to(dtype)
        tensor = inputs[rank].to(DEVICE)
        dist.all_reduce(tensor, op)
        same(tensor.to(wide), expected.to(wide))


def cuda_check_average_scaled_sum_bool_and_complex(rank):
    for op, factor in [
        (dist.ReduceOp.AVG, 1 / WORLD),
        (dist._make_nccl_premul_sum(0.25), 0.25),
        (dist._make_nccl_premul_sum(torch.tensor([2.0], device=DEVICE)), 2),
    ]:
        tensor = mine(rank)
        dist.all_reduce(tensor, op)
        assert_close(tensor.cpu(), sum(everyones()) * factor)
    flags = torch.tensor([rank == 1, False], device=DEVICE)
    dist.all_reduce(flags)
    assert flags.tolist() == [True, False]
    number = torch.tensor([complex(rank, 1)], device=DEVICE)
    dist.all_reduce(number)
    assert number.item() == 3 + 3j


def npu_check_average_and_bool(rank):
    tensor = mine(rank)
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    assert_close(tensor.cpu(), sum(everyones()) / WORLD)
    flags = torch.tensor([rank == 1, False], device=DEVICE)
    dist.all_reduce(flags)
    assert flags.tolist() == [True, False]


def check_broadcast_and_reduce(rank):
    tensor = mine(rank)
    dist.broadcast(tensor, src=2)
    same(tensor, values_of(2))
    tensor = mine(rank)
    dist.reduce(tensor, dst=1)
    same(tensor, sum(everyones()) if rank == 1 else values_of(rank))


def check_all_gather(rank):
    flat = torch.empty(6 * WORLD, device=DEVICE)
    dist.all_gather_single(flat, mine(rank))
    same(flat, torch.cat(everyones()))
    for sizes in ([6] * WORLD, [1, 4, 2]):
        parts = [torch.empty(size, device=DEVICE) for size in sizes]
        dist.all_gather(parts, mine(rank, sizes[rank]))
        same(parts, [values_of(peer, size) for peer, size in enumerate(sizes)])


def check_reduce_scatter(rank):
    for sizes in ([2] * WORLD, [1, 3, 2]):
        part = torch.empty(sizes[rank], device=DEVICE)
        dist.reduce_scatter(part, list(mine(rank).split(sizes)))
        same(part, sum(everyones()).split(sizes)[rank])
    part = torch.empty(2, device=DEVICE)
    dist.reduce_scatter_single(part, mine(rank))
    same(part, sum(everyones()).chunk(WORLD)[rank])


def check_all_to_all(rank):
    expected = [values.chunk(WORLD)[rank] for values in everyones()]
    flat = torch.empty(6, device=DEVICE)
    dist.all_to_all_single(flat, mine(rank))
    same(flat, torch.cat(expected))
    parts = [torch.empty(2, device=DEVICE) for _ in range(WORLD)]
    dist.all_to_all(parts, list(mine(rank).chunk(WORLD)))
    same(parts, expected)
    sizes = [0, 2, 4]
    flat = torch.empty(sizes[rank] * WORLD, device=DEVICE)
    dist.all_to_all_single(flat, mine(rank), [sizes[rank]] * WORLD, sizes)
    same(flat, torch.cat([values.split(sizes)[rank] for values in everyones()]))


def check_gather_and_scatter(rank):
    parts = [torch.empty(6, device=DEVICE) for _ in range(WORLD)] if rank == 1 else None
    dist.gather(mine(rank), parts, dst=1)
    back = torch.empty(6, device=DEVICE)
    dist.scatter(back, parts and parts[::-1], src=1)
    same(back, values_of(WORLD - 1 - rank))


def cuda_check_gather_into_one_tensor(rank):
    flat = torch.zeros(6 * WORLD, device=DEVICE) if rank == 0 else None
    dist.gather_single(mine(rank), flat, dst=0)
    if rank == 0:
        same(flat, torch.cat(everyones()))


def check_send_and_recv(rank):
    tensor = mine(rank, 400_000)
    if rank == 0:
        dist.send(tensor, 2)
    elif rank == 2:
        dist.irecv(tensor, 0).wait()
        same(tensor, values_of(0, 400_000))


def check_a_ring_of_large_grouped_sends(rank):
    received = torch.empty(900_000, device=DEVICE)
    ring = [
        dist.P2POp(dist.isend, mine(rank, 900_000), (rank + 1) % WORLD),
        dist.P2POp(dist.irecv, received, (rank - 1) % WORLD),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    same(received, values_of((rank - 1) % WORLD, 900_000))


def check_coalescing_and_objects(rank):
    tensors = [mine(rank, count) for count in (3, 5)]
    with dist._coalescing_manager(device=torch.device(DEVICE, rank)):
        for tensor in tensors:
            dist.all_reduce(tensor)
    same(tensors, [sum(everyones(3)), sum(everyones(5))])
    names = [None] * WORLD
    dist.all_gather_object(names, "x" * rank)
    assert names == ["", "x", "xx"]


def sum_of_ranks(rank, group):
    tensor = torch.tensor([rank + 1], device=DEVICE)
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def check_subgroups(rank):
    outer = dist.new_group([0, 2])
    if rank != 1:
        assert sum_of_ranks(rank, outer) == 4


def cuda_check_split(rank):
    split = dist.split_group(split_ranks=[[0], [1, 2]])
    assert sum_of_ranks(rank, split) == (1 if rank == 0 else 5)


def check_the_host_runs_ahead_of_a_late_peer(rank):
    store = dist.distributed_c10d._get_default_store()
    if rank != 0:
        store.wait(["rank 0 ran ahead"])
    tensor = torch.ones(4, device=DEVICE)
    dist.all_reduce(tensor)
    result = functools.reduce(torch.add, [1] * 50, tensor)
    if rank == 0:
        assert not torch.get_device_module().current_stream().query()
        store.set("rank 0 ran ahead", "")
    assert result.tolist() == [53.0] * 4


def cuda_check_abort_frees_a_collective_that_nobody_joins(rank):
    group = dist.new_group()
    sum_of_ranks(rank, group)
    if rank == 0:
        work = dist.all_reduce(torch.ones(1, device=DEVICE), group=group, async_op=True)
        assert not work.is_completed()
    dist.distributed_c10d._abort_process_group(group)
    torch.accelerator.synchronize()
    assert sum_of_ranks(rank, None) == 6


def cuda_check_non_blocking_and_lazy_communicators(rank):
    dist.barrier()
    store = dist.distributed_c10d._get_default_store()
    dist.destroy_process_group()
    for device_id in (None, rank):
        options = dist.ProcessGroupNCCL.Options()
        options.config.blocking = 0
        dist.init_process_group(
            BACKEND,
            store=dist.PrefixStore(f"eager {device_id is not None}", store),
            rank=rank,
            world_size=WORLD,
            pg_options=options,
            device_id=device_id,
        )
        assert sum_of_ranks(rank, None) == 6
        pair = dist.new_group([0, 1], pg_options=options)
        if rank < 2:
            assert sum_of_ranks(rank, pair) == 3
        check_send_and_recv(rank)
        dist.barrier()
        dist.destroy_process_group()


run_checks(globals())

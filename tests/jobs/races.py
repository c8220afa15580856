"""races.py racy|fixed runs every case, and with `fixed` none of them races.

A case's docstring gives the kind, the missing call and both operators. One with none never races.
"""

import io
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist

DEVICE = torch.accelerator.current_accelerator().type
api = torch.get_device_module(DEVICE)
SIZE = 1000
CASES = []


def case(function):
    CASES.append(function)
    return function


def ones(*shape):
    return torch.ones(shape or SIZE, device=DEVICE)


def forked():
    side = api.Stream()
    side.wait_stream(api.current_stream())
    return side


def written_on_a_side_stream():
    x = ones()
    with api.stream(side := forked()):
        x.mul_(2)
    return x, side


@case
def no_wait_after(fixed):
    """read_after_write wait_stream mul_ sum"""
    x, side = written_on_a_side_stream()
    if fixed:
        api.current_stream().wait_stream(side)
    x.sum()


@case
def no_wait_before(fixed):
    """write_after_write wait_stream fill_ mul_"""
    x = ones()
    with api.stream(forked() if fixed else api.Stream()):
        x.mul_(2)


@case
def event_recorded_too_soon(fixed):
    """read_after_write wait_stream mul_ sum"""
    x, side = ones(), forked()
    event = side.record_event()
    with api.stream(side):
        x.mul_(2)
    if fixed:
        event.record(side)
    event.wait()
    x.sum()


@case
def polled_event(fixed):
    """read_after_write wait_stream mul_ sum"""
    x, side = written_on_a_side_stream()
    event = side.record_event()
    while fixed and not event.query():
        pass
    x.sum()


@case
def polled_stream_on_another_thread(fixed):
    """read_after_write wait_stream mul_ sum"""
    x, side = written_on_a_side_stream()

    def poll():
        while fixed and not side.query():
            pass

    (thread := threading.Thread(target=poll)).start()
    thread.join()
    x.sum()


@case
def item_waits_for_its_own_stream_alone(fixed):
    """read_after_write wait_stream mul_ sum"""
    x, side = written_on_a_side_stream()
    with api.stream(side if fixed else api.current_stream()):
        ones(1).item()
    x.sum()


@case
def a_blocking_copy_is_over_when_it_returns(fixed):
    x = torch.arange(SIZE).to(DEVICE)
    with api.stream(api.Stream()):
        x.sum()


@case
def cuda_a_large_pageable_copy_need_not_wait(fixed):
    """read_after_write wait_stream copy sum"""
    x = torch.ones(1 << 20).to(DEVICE, non_blocking=not fixed)
    with api.stream(api.Stream()):
        x.sum()


@case
def overlapping_slices(fixed):
    """write_after_write wait_stream mul_ add_"""
    x = ones()
    with api.stream(forked()):
        x[:500].mul_(2)
    x[500 if fixed else 499 :].add_(1)


@case
def interleaved_columns(fixed):
    """write_after_write wait_stream mul_ add_"""
    x = ones(100, 10)
    with api.stream(forked()):
        x[:, ::2].mul_(2)
    x.t()[5 if fixed else 6].add_(1)


@case
def two_readers(fixed):
    x = ones()
    with api.stream(forked()):
        x.sum()
    x.mean()


@case
def rows_by_index(fixed):
    """read_after_write wait_stream _index_put_impl_ index_select"""
    table, written = ones(10, 10), torch.tensor([1, -1], device=DEVICE)
    read, row = torch.tensor([2, 8 if fixed else 9], device=DEVICE), ones(10)
    with api.stream(forked()):
        table[written] = row
    table.index_select(0, read)


@case
def elements_by_index_behind_a_busy_stream(fixed):
    """read_after_write wait_stream scatter_ sum"""
    table, index = ones(4, 4), torch.tensor([[0], [1], [2], [3]], device=DEVICE)
    with api.stream(forked()):
        late_all_reduce(async_op=False)
        table.scatter_(1, index, 5)
    table[2, : 2 if fixed else 3].sum()


def late_all_reduce(**options):
    """Rank 0's stream stays busy for longer than an operator waits."""
    time.sleep(0.3 * dist.get_rank())
    return dist.all_reduce(ones(), **options)


@case
def running_statistics(fixed):
    """read_after_write wait_stream native_batch_norm sum"""
    norm, x = torch.nn.BatchNorm1d(4).to(DEVICE).train(not fixed), ones(3, 4)
    with api.stream(forked()):
        norm(x)
    norm.running_var.sum()


@case
def unwaited_collective_that_the_watchdog_has_seen_end(fixed):
    """read_after_write wait all_reduce sum"""
    work = dist.all_reduce(x := ones(), async_op=True)
    time.sleep(3)
    if fixed:
        work.wait()
    x.sum()
    work.wait()


@case
def polled_work(fixed):
    """read_after_write wait all_reduce sum"""
    work = dist.all_reduce(x := ones(), async_op=True)
    while fixed and not work.is_completed():
        time.sleep(0.001)
    x.sum()
    work.wait()


@case
def cuda_a_wait_with_a_limit_blocks_the_host(fixed):
    """read_after_write wait all_reduce sum"""
    x, side = ones(), forked()
    work = dist.all_reduce(x, async_op=True)
    work.wait(timedelta(seconds=60)) if fixed else work.wait()
    with api.stream(side):
        x.sum()


@case
def buffer_of_a_send(fixed):
    """write_after_read wait send zero_"""
    x = ones()
    if dist.get_rank() == 1:
        return dist.recv(x, 0)
    work = dist.isend(x, 1)
    if fixed:
        work.wait()
    x.zero_()
    work.wait()


@case
def the_root_of_a_broadcast_only_reads(fixed):
    work = dist.broadcast(x := ones(), 0, async_op=True)
    if dist.get_rank() == 0:
        x.sum()
    work.wait()


@case
def a_dropped_collective_keeps_its_tensor(fixed):
    for _ in range(5):
        dist.all_reduce(ones(), async_op=True)
        time.sleep(1)


@case
def no_record_stream_beside_a_tensor_that_has_it(fixed):
    """reuse_after_free record_stream add fill_"""
    careless, careful = ones(), ones(4 * SIZE)
    with api.stream(side := forked()):
        careless + careful[:SIZE]
    careful.record_stream(side)
    if fixed:
        careless.record_stream(side)
    del careful
    time.sleep(0.1)
    torch.empty(0, device=DEVICE).untyped_storage().resize_(1 << 22)
    del careless
    return [ones() for _ in range(8)]


@case
def a_new_tensor_first_used_on_another_stream(fixed):
    """reuse_after_free wait_stream fill_ zero_"""
    side = forked()
    ones()
    x = torch.empty(SIZE, device=DEVICE)
    if fixed:
        side.wait_stream(api.current_stream())
    with api.stream(side):
        x.zero_()


@case
def in_backward(fixed):
    """write_after_read wait_stream mul zero_"""
    weight, saved = ones().requires_grad_(), ones()
    loss, side = (weight * saved).sum(), forked()
    loss.backward()
    if fixed:
        side.wait_stream(api.current_stream())
    with api.stream(side):
        saved.zero_()


@case
def cuda_triton_kernels_touch_only_what_they_address(fixed):
    """read_after_write wait_stream double sum"""
    import triton
    import triton.language as tl

    @triton.jit
    def double(values, count):
        places = tl.arange(0, 16)
        tl.store(values + places, 2 * tl.load(values + places), mask=places < count)

    x = ones()
    with api.stream(side := forked()):
        double[(1,)](x, 10)
    x[10 if fixed else 9 :].sum()
    api.current_stream().wait_stream(side)
    assert x.sum() == SIZE + 10


def fetched(fixed):
    host = ones().to("cpu", non_blocking=True)
    if fixed:
        api.current_stream().record_event().synchronize()
    return host


@case
def host_item(fixed):
    """read_after_write synchronize copy _local_scalar_dense"""
    fetched(fixed)[3].item()


@case
def host_tolist(fixed):
    """read_after_write synchronize copy tolist"""
    fetched(fixed).tolist()


@case
def host_numpy(fixed):
    """read_after_write synchronize copy numpy"""
    fetched(fixed).numpy()


@case
def host_save(fixed):
    """read_after_write synchronize copy save"""
    torch.save({"weights": fetched(fixed)}, io.BytesIO())


@case
def host_clone(fixed):
    """read_after_write synchronize copy copy_"""
    fetched(fixed).clone()


@case
def host_views_and_shapes_touch_nothing(fixed):
    host = fetched(fixed)
    assert host.view(10, -1).t()[1:].detach().is_pinned()
    torch.zeros_like(host.contiguous().float())
    host.to(DEVICE, non_blocking=True)


@case
def host_refills_the_wrong_half(fixed):
    """write_after_read synchronize copy fill_"""
    host = torch.ones(2, SIZE).pin_memory()
    host[0].to(DEVICE, non_blocking=True)
    host[int(fixed)].fill_(2)


@case
def pinned_memory_is_reused_once_its_copy_has_ended(fixed):
    addresses = set()
    for _ in range(20):
        host = torch.ones(SIZE).pin_memory()
        addresses.add(host.data_ptr())
        with api.stream(api.Stream()):
            host.to(DEVICE, non_blocking=True)
        time.sleep(0.001)
    assert len(addresses) < 20


if __name__ == "__main__":
    dist.init_process_group(dist.get_default_backend_for_device(DEVICE))
    torch.accelerator.set_device_index(dist.get_rank())
    for function in CASES:
        if DEVICE == "cuda" or not function.__name__.startswith("cuda_"):
            dist.barrier()
            api.synchronize()
            api.empty_cache()
            function(sys.argv[1] == "fixed")
            api.synchronize()
    dist.destroy_process_group()

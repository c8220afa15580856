"""The rules that operators keep on a simulated NPU."""

import threading

import pytest

import pgsim


def test_devices_do_not_mix(torch):
    for other in ("cpu", "npu:1"):
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(2, device="npu:0") + torch.ones(2, device=other)


def test_the_device_has_its_own_random_state(torch):
    host, device = torch.get_rng_state(), torch.npu.get_rng_state()
    first, second = torch.rand(4, device="npu"), torch.rand(4, device="npu")
    torch.npu.set_rng_state(device)
    assert torch.rand(4, device="npu").tolist() == first.tolist() != second.tolist()
    assert torch.equal(host, torch.get_rng_state())


def test_memory_is_finite(torch):
    with pytest.raises(torch.OutOfMemoryError, match="NPU out of memory"):
        torch.empty(9 << 30, dtype=torch.uint8, device="npu")


def test_pinned_copies_and_casts_keep_their_values(torch):
    pinned = torch.arange(4.0).pin_memory()
    assert pinned.is_pinned()
    assert pinned.to("npu", torch.bfloat16, non_blocking=True).t().long().tolist() == [0, 1, 2, 3]


def test_the_host_runs_ahead_of_a_hung_collective_until_it_copies(torch):
    group = pgsim.SimulatedProcessGroup("hccl")
    x = torch.ones(2, device="npu")
    group.inject("hang")
    group.allreduce([x]).wait()
    for _ in range(20):
        x = x + 1
    assert not torch.npu.current_stream().query()
    copy = threading.Thread(target=torch.ones(2).npu)
    copy.start()
    copy.join(0.3)
    assert copy.is_alive()
    group.abort()
    copy.join()
    assert x.tolist() == [21, 21]


@pytest.mark.parametrize(("wanted", "given"), [(0, 0), (29, 2)], ids=["NCHW", "FRACTAL_NZ"])
def test_a_format_cast_keeps_values_and_gradients(torch, wanted, given):
    import torch_npu

    leaf = torch.arange(4.0).npu().requires_grad_()
    cast = torch_npu.npu_format_cast((leaf * 2).view(1, 1, 2, 2), wanted)
    cast.sum().backward()
    assert (cast.flatten().tolist(), leaf.grad.tolist()) == ([0, 2, 4, 6], [2] * 4)
    in_place = torch_npu.npu_format_cast_(leaf.detach(), wanted)
    assert (in_place.tolist(), torch_npu.get_npu_format(in_place)) == ([0, 1, 2, 3], given)


def test_integers_are_divided_in_place_as_an_average_needs(torch):
    assert torch.tensor([7, -7, 8]).npu().div_(2).tolist() == [3, -3, 4]


def test_data_parallel_reaches_a_second_device(torch):
    net, batch = torch.nn.Linear(2, 1).to("npu:0"), torch.ones(4, 2, device="npu:0")
    torch.nn.DataParallel(net, device_ids=[0, 1])(batch).sum().backward()
    assert net.weight.grad.tolist() == [[4, 4]]


@pytest.mark.parametrize(
    "loss",
    [
        lambda torch, x: x.renorm(2, 1, 0.5).sum(),
        lambda torch, x: torch.binary_cross_entropy_with_logits(x, x.detach().sigmoid() / 2).sum(),
    ],
    ids=["renorm", "binary_cross_entropy_with_logits"],
)
def test_an_operator_that_torch_npu_derives_itself_has_the_right_gradient(torch, loss):
    host = torch.arange(6.0).view(2, 3).requires_grad_()
    device = host.detach().npu().requires_grad_()
    for x in (host, device):
        loss(torch, x).backward()
    torch.testing.assert_close(device.grad.cpu(), host.grad)

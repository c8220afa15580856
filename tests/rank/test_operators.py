"""Operators give real values and keep a device's rules, whether or not they have to queue."""

import contextlib
import copy

import pytest

import pgsim


@pytest.fixture
def stuck(torch):
    """Blocks the current stream, inside a `with`, behind a collective that hangs."""

    @contextlib.contextmanager
    def block():
        group = pgsim.SimulatedProcessGroup("nccl")
        group.inject("hang")
        group.allreduce([torch.ones(1, device="cuda")]).wait()
        try:
            yield
            assert not torch.cuda.current_stream().query()
        finally:
            group.abort()

    return block


@pytest.fixture(params=["idle", "stuck"])
def either_stream(request, stuck):
    return stuck if request.param == "stuck" else contextlib.nullcontext


def models(torch):
    nn = torch.nn
    return {
        "conv": nn.Sequential(
            nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Conv2d(4, 2, 1)
        ),
        "norms": nn.Sequential(nn.RMSNorm(8), nn.Linear(8, 8), nn.LayerNorm(8), nn.LogSoftmax(-1)),
        "attention": nn.Sequential(nn.Flatten(1, 2), nn.TransformerEncoderLayer(8, 2, 16, 0.0)),
    }


@pytest.mark.parametrize("name", ["conv", "norms", "attention"])
def test_forward_and_backward_match_the_cpu(torch, either_stream, name):
    torch.manual_seed(0)
    on_cpu, batch = models(torch)[name], torch.randn(2, 4, 8, 8)
    on_device, device_batch = copy.deepcopy(on_cpu).cuda(), batch.cuda()
    on_cpu(batch).sin().sum().backward()
    with either_stream():
        on_device(device_batch).sin().sum().backward()
    for ours, theirs in zip(on_device.parameters(), on_cpu.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu(), theirs.grad, rtol=1e-4, atol=1e-4)


def test_queueing_changes_no_bit_of_a_training_step(torch, stuck):
    def step(context):
        torch.manual_seed(0)
        net = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5).cuda()
        optimizer = torch.optim.AdamW(net.parameters(), fused=True)
        with context():
            net(torch.randn(5, 3, 8, device="cuda")).square().mean().backward()
            optimizer.step()
        return torch.nn.utils.parameters_to_vector(net.parameters()).tolist()

    assert step(stuck) == step(contextlib.nullcontext)


def test_out_arguments_are_resized_and_filled(torch, either_stream):
    x, out = torch.arange(6.0, device="cuda").view(2, 3), torch.empty(0, device="cuda")
    values, indices = out.clone(), out.long()
    with either_stream():
        assert torch.add(x.t(), 1, out=out) is out
        torch.max(x, dim=1, out=(values, indices))
    assert out.tolist() == [[1, 4], [2, 5], [3, 6]]
    assert (values.tolist(), indices.tolist()) == ([2, 5], [2, 2])


def test_a_result_with_gaps_in_its_strides_is_delivered(torch):
    a, b = torch.randn(2, 4, 3, dtype=torch.float64)
    solution = torch.linalg.lstsq(a.cuda(), b.cuda()).solution
    torch.testing.assert_close(solution.cpu(), torch.linalg.lstsq(a, b, driver="gels").solution)


def test_a_queued_operator_keeps_the_host_values_it_was_given(torch, stuck):
    x, scale, index = torch.ones(3, device="cuda"), torch.tensor(2.0), torch.tensor([0])
    with stuck():
        x.mul_(scale)
        x[index] += 1
        scale.fill_(100), index.fill_(2)
    assert x.tolist() == [3, 2, 2]


def test_a_wrong_shape_raises_on_the_host_and_breaks_nothing(torch):
    x = torch.ones(2, 3, device="cuda")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        x @ x
    assert x.sum().item() == 6


def test_streams_are_independent_until_one_waits_for_the_other(torch, stuck):
    x, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    with stuck():
        x += 1
        written = torch.cuda.current_stream().record_event()
        with torch.cuda.stream(side):
            assert x.item() == 0
            side.wait_event(written)
            y = x * 5
        assert not written.query()
    side.synchronize()
    assert y.item() == 5


def test_sleep_keeps_a_stream_busy_for_its_cycles(torch):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.cuda._sleep(198_000_000)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) >= 100


@pytest.mark.parametrize(
    "draw",
    [
        lambda torch: torch.randn(64, device="cuda"),
        lambda torch: torch.randperm(64, device="cuda"),
        lambda torch: torch.nn.functional.dropout(torch.ones(64, device="cuda")),
        lambda torch: torch.multinomial(torch.ones(64, device="cuda"), 32),
    ],
)
def test_random_state_is_the_devices_own(torch, draw):
    host, device, other = (
        torch.get_rng_state(),
        torch.cuda.get_rng_state(0),
        torch.cuda.get_rng_state(1),
    )
    first, second = draw(torch).tolist(), draw(torch).tolist()
    torch.cuda.set_rng_state(device, 0)
    assert draw(torch).tolist() == first != second
    assert torch.equal(torch.get_rng_state(), host)
    assert torch.equal(torch.cuda.get_rng_state(1), other)


def test_a_generator_must_be_the_devices(torch):
    draws = [
        torch.rand(8, device="cuda", generator=torch.Generator("cuda").manual_seed(seed)).tolist()
        for seed in (1, 1, 2, 1 + 2**32)
    ]
    assert draws[0] == draws[1] and len(set(map(tuple, draws))) == 3
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        torch.rand(8, device="cuda", generator=torch.Generator())


@pytest.mark.parametrize("other", ["cpu", "cuda:1"])
@pytest.mark.parametrize(
    "mix",
    [
        lambda torch, x, y: x + y,
        lambda torch, x, y: y.add_(x),
        lambda torch, x, y: x @ y,
        lambda torch, x, y: torch.cat([x, y]),
        lambda torch, x, y: torch.neg(x, out=y),
        lambda torch, x, y: torch._foreach_add([x], [y]),
        lambda torch, x, y: torch.embedding(x, y.long()),
    ],
)
def test_devices_do_not_mix(torch, mix, other):
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        mix(torch, torch.ones(2, 2, device="cuda:0"), torch.ones(2, 2, device=other))


def test_what_hardware_lets_mix_does(torch):
    x = torch.arange(3.0, device="cuda:1")
    assert (x * torch.tensor(2.0))[torch.tensor([2])].tolist() == [4]
    assert x.to("cuda:2", torch.float16).flip(0).cpu().tolist() == [2, 1, 0]
    pairs = [x, torch.ones(1)]
    assert [t.device.type for t in torch._foreach_mul(pairs, pairs)] == ["cuda", "cpu"]


def test_memory_has_an_end(torch):
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    assert total == 8 << 30
    most = torch.empty(free - (64 << 20), dtype=torch.uint8, device="cuda")
    column = torch.ones(6000, 1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        column * column.t()
    del most
    assert (column * column.t()).shape == (6000, 6000)


def test_a_result_larger_than_the_device_is_never_computed(torch):
    column = torch.ones(1 << 20, 1, device="cuda")
    with pytest.raises(torch.OutOfMemoryError, match=r"4096\.00 GiB"):
        column * column.t()


def test_a_copy_to_pinned_memory_follows_the_stream(torch, stuck):
    x, pinned = torch.ones(4, device="cuda"), torch.zeros(4).pin_memory()
    assert pinned.is_pinned() and not torch.zeros(4).is_pinned()
    with stuck():
        pinned.copy_(x, non_blocking=True)
        assert pinned.sum() == 0
    torch.cuda.synchronize()
    assert pinned.sum() == 4


def test_an_encoder_evaluates_a_padded_batch(torch):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, batch = torch.nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        expected = encoder(batch, src_key_padding_mask=padding)
        actual = encoder.cuda()(batch.cuda(), src_key_padding_mask=padding.cuda())
    torch.testing.assert_close(actual.cpu()[~padding], expected[~padding])


def test_a_profiler_records_the_hosts_side(torch):
    with torch.profiler.profile() as profile:
        assert (torch.ones(1, device="cuda") + 1).item() == 2
    assert [event.name for event in profile.events()].count("aten::add") == 1


def test_inference_mode(torch, either_stream):
    with torch.inference_mode():
        x = torch.ones(2, device="cuda")
        with either_stream():
            y = x.add_(1) * 2
    assert y.is_inference() and y.tolist() == [4, 4]


def test_an_operator_with_no_cpu_kernel_fails_by_name(torch):
    with pytest.raises(NotImplementedError, match="aten::cudnn_affine_grid_generator"):
        torch.cudnn_affine_grid_generator(torch.ones(1, 2, 3, device="cuda"), 1, 1, 2, 2)


@pytest.mark.every_device
def test_repeated_shapes_give_fresh_results_when_the_layout_changes(torch):
    device = torch.accelerator.current_accelerator()
    inputs = [torch.rand(64, 64) for _ in range(6)]
    views = [lambda x: x] * 3 + [torch.t, torch.t, lambda x: x]
    calls = [torch.sigmoid, lambda x: x @ x, lambda x: x.sort()[1], lambda x: x.softmax(0)]
    for call in calls:
        kept = [call(view(x.to(device))) for view, x in zip(views, inputs, strict=True)]
        for result, view, x in zip(kept, views, inputs, strict=True):
            expected = call(view(x))
            assert torch.equal(result.cpu(), expected) and result.stride() == expected.stride()

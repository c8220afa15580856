"""The paths that real models take, on each vendor's device."""

import copy

import pytest
from conftest import DEVICE

pytestmark = pytest.mark.every_device


@pytest.fixture
def net(torch):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 4))


@pytest.fixture
def batch(torch):
    return torch.linspace(-1, 1, 24).view(3, 8)


def gradients(net):
    return [parameter.grad.cpu() for parameter in net.parameters()]


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_autocast(torch, net, batch, name):
    on_device = copy.deepcopy(net).to(DEVICE)
    net(batch).log_softmax(-1)[:, 0].sum().backward()
    with torch.autocast(DEVICE, getattr(torch, name)):
        logits = on_device(batch.to(DEVICE))
        loss = logits.log_softmax(-1)[:, 0].sum()
    loss.backward()
    assert (logits.dtype, loss.dtype) == (getattr(torch, name), torch.float32)
    torch.testing.assert_close(gradients(on_device), gradients(net), atol=0.03, rtol=0.03)


@pytest.mark.parametrize("fused", [False, True])
def test_the_scaler_skips_a_step_that_overflows(torch, net, batch, fused):
    net.to(DEVICE)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=8, growth_interval=1)
    optimizer = torch.optim.AdamW(net.parameters(), 0.1, fused=fused)

    def step_changes_weights(factor):
        before = net[0].weight.clone()
        optimizer.zero_grad()
        scaler.scale(net(batch.to(DEVICE)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        return not torch.equal(net[0].weight, before)

    assert (step_changes_weights(1), scaler.get_scale()) == (True, 16)
    assert (step_changes_weights(float("inf")), scaler.get_scale()) == (False, 8)


@pytest.mark.parametrize("mode", ["foreach", "fused"])
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_optimizers_match_the_cpus_loop(torch, net, batch, name, mode):
    on_device = copy.deepcopy(net).to(DEVICE)
    for model, device, options in [(net, "cpu", {}), (on_device, DEVICE, {mode: True})]:
        optimizer = getattr(torch.optim, name)(model.parameters(), 0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            model(batch.to(device)).square().sum().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    torch.testing.assert_close(on_device.cpu().state_dict(), net.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_block_repeats_its_dropout(torch, net, batch, reentrant):
    from torch.utils.checkpoint import checkpoint

    net.insert(2, torch.nn.Dropout()).to(DEVICE)
    results = []
    for run in (net, lambda x: checkpoint(net, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        net.zero_grad()
        run(batch.to(DEVICE).requires_grad_()).sum().backward()
        results.append(gradients(net))
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_recurrent_layers(torch, batch, name):
    layer = getattr(torch.nn, name)(8, 4)
    on_device = copy.deepcopy(layer).to(DEVICE)
    layer(batch)[0].sum().backward()
    on_device(batch.to(DEVICE))[0].sum().backward()
    torch.testing.assert_close(gradients(on_device), gradients(layer))


def test_attention_with_rms_norm(torch):
    def gradient(device):
        x = torch.linspace(-1, 1, 96).view(1, 2, 6, 8).to(device).requires_grad_()
        y = torch.nn.functional.rms_norm(x, [8])
        torch.nn.functional.scaled_dot_product_attention(y, x, y, is_causal=True).sum().backward()
        return x.grad.cpu()

    torch.testing.assert_close(gradient(DEVICE), gradient("cpu"), atol=1e-4, rtol=1e-4)


def test_a_loader_pins_its_batches(torch, batch):
    (pinned,) = torch.utils.data.DataLoader(batch, batch_size=3, pin_memory=True)
    assert pinned.is_pinned()
    assert torch.equal(pinned.to(DEVICE, non_blocking=True).cpu(), batch)


def test_memory_statistics_follow_the_tensors(torch):
    module = torch.get_device_module(DEVICE)
    torch.zeros(1, device=DEVICE)
    module.reset_peak_memory_stats()
    before = module.memory_allocated()
    block = torch.empty(1 << 20, device=DEVICE)
    assert 0 <= module.memory_allocated() - before - block.nbytes < 2 << 20
    free, total = module.mem_get_info()
    assert total == 8 << 30 and total - free >= module.memory_reserved() >= block.nbytes
    del block
    assert module.memory_allocated() <= before < module.max_memory_allocated()


def test_the_profiler_records_the_host(torch, net, batch):
    with torch.profiler.profile() as profile:
        net.to(DEVICE)(batch.to(DEVICE))
    assert "aten::linear" in {event.name for event in profile.events()}

"""What HCCL's, CANN's and torch_npu's source say of an Ascend 910B."""

import math

import pytest

START = """
import os, time, torch, torch.distributed as dist, torch_npu
torch.npu.set_device(rank := int(os.environ["RANK"]))
dist.init_process_group("hccl")
dist.all_reduce(x := torch.ones(4, device="npu"))
torch.npu.synchronize()
"""


@pytest.fixture
def job(run_job, script):
    def run(source, **options):
        return run_job(script(f"{START}{source}\ntorch.npu.synchronize()"), world_size=2, **options)

    return run


def test_no_send_is_buffered_and_expandable_segments_work(job):
    source = """
for sender in (0, 1):
    (dist.send if rank == sender else dist.recv)(x, 1 - rank)
print("sum", torch.ones(30 << 20, device="npu").sum().item(), flush=True)
torch.npu.empty_cache()
print(torch.npu.memory_snapshot()[0]["is_expandable"], flush=True)
dist.send(x, 1 - rank)
dist.recv(x, 1 - rank)"""
    run = job(source, env={"PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True"})
    assert f"sum {float(30 << 20)}\nTrue" in run.ranks[0].output, run.output
    assert "EI0002" in run.output and run.diagnosis.cause == "cycle"


def test_each_kind_of_call_connects_within_the_limit(job):
    source = """
time.sleep(300 * rank)
dist.all_reduce(x)
print("a known kind waits", x[0].item(), flush=True)
time.sleep(300 * rank)
dist.broadcast(x, 1)"""
    run = job(source)
    assert "a known kind waits 4.0" in run.output and "EI0006" in run.ranks[0].output
    assert (run.diagnosis.cause, run.diagnosis.culprits) == ("absent", [1])


def test_a_stop_suspends_a_group_that_was_idle(job):
    source = """
dist.all_reduce(x, group=(idle := dist.new_group()))
torch.npu.synchronize()
time.sleep(30)
torch_npu.npu.stop_device(rank)
torch_npu.npu.restart_device(rank)
dist.all_reduce(x, group=idle)"""
    run = job(source)
    assert run.outcome == "failed" and "suspended this communicator" in run.output


def test_a_stream_gives_up_on_an_event(job):
    run = job("time.sleep(100 * rank)\ndist.all_reduce(x)", env={"HCCL_EVENT_TIMEOUT": "60"})
    assert "107019" in run.ranks[0].output and run.diagnosis.culprits == [1]


def test_casts_and_kernels_follow_canns_types(torch):
    ones = torch.ones(2, 2, device="npu")
    assert ones.double().dtype == torch.float32
    doubles = torch.ones(2, 2, dtype=torch.float64).npu()
    refused = [
        lambda: ones.long() @ ones.long(),
        lambda: doubles @ doubles,
        lambda: torch.nn.functional.layer_norm(doubles, [2]),
        lambda: ones.cfloat()[torch.tensor([0])],
    ]
    for call in refused:
        with pytest.raises(RuntimeError, match="EZ1001"):
            call()
    assert torch.tensor([200000002]).npu().div_(2).item() == 100000000


def test_pinned_memory_is_read_and_written_when_the_copy_runs(torch):
    import ctypes
    import threading

    gate = threading.Event()
    hold = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: gate.wait(60) and None)
    source, target = torch.zeros(4).pin_memory(), torch.zeros(4).pin_memory()
    on_device = torch.zeros(4, device="npu")
    stream = ctypes.c_void_p(torch.npu.current_stream().npu_stream)
    ctypes.CDLL(None).aclrtLaunchHostFunc(stream, hold, None)
    on_device.copy_(source, non_blocking=True)
    target.copy_(on_device, non_blocking=True)
    source.fill_(7)
    assert target.sum() == 0
    gate.set()
    torch.npu.synchronize()
    assert target.sum() == 28


@pytest.fixture
def agree(torch):
    """Compares a fused operator's result and gradients with a formula's on the CPU."""

    def compare(fused, plain, *shapes):
        inputs, results = [torch.randn(shape) for shape in shapes], []
        for function, device in ((fused, "npu"), (plain, "cpu")):
            leaves = [tensor.to(device, copy=True).requires_grad_() for tensor in inputs]
            output = function(*leaves)
            output.sin().sum().backward()
            results.append([output.detach().cpu(), *(leaf.grad.cpu() for leaf in leaves)])
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)

    return compare


def test_fused_operators_run_forward_and_backward(torch, agree):
    import torch_npu
    from torch.nn import functional

    agree(
        lambda x, g: torch_npu.npu_rms_norm(x, g, 1e-5)[0],
        lambda x, g: functional.rms_norm(x, [8], g, 1e-5),
        (3, 8),
        (8,),
    )
    agree(lambda x: torch_npu.npu_swiglu(x, 0), lambda x: functional.silu(x[:2]) * x[2:], (4, 3))

    def turned(x, cos, sin):
        pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
        return x * cos + torch.view_as_real(pairs * 1j).flatten(-2) * sin

    shapes = (2, 3, 2, 64), (1, 3, 1, 64), (1, 3, 1, 64)
    agree(lambda *parts: torch_npu.npu_rotary_mul(*parts, "interleave"), turned, *shapes)
    labels = torch.tensor([1, -100, 4])
    for reduction in ("mean", "none"):
        agree(
            lambda x, r=reduction: torch_npu.npu_cross_entropy_loss(x, labels.npu(), reduction=r)[
                0
            ],
            lambda x, r=reduction: functional.cross_entropy(x, labels, reduction=r).reshape(-1),
            (3, 5),
        )


@pytest.mark.parametrize("layout", ["BNSD", "BSND", "BSH", "SBH", "TND"])
@pytest.mark.parametrize(("mode", "diagonal"), [(0, None), (2, 0), (3, 2)])
def test_fused_attention_with_grouped_keys(torch, agree, layout, mode, diagonal):
    import torch_npu

    into, back = {
        "BNSD": (lambda x: x, lambda x: x),
        "BSND": (lambda x: x.transpose(1, 2), lambda x: x.transpose(1, 2)),
        "BSH": (
            lambda x: x.transpose(1, 2).flatten(2),
            lambda x: x.view(2, 3, 4, 8).transpose(1, 2),
        ),
        "SBH": (
            lambda x: x.permute(2, 0, 1, 3).flatten(2),
            lambda x: x.view(3, 2, 4, 8).permute(1, 2, 0, 3),
        ),
        "TND": (
            lambda x: x.transpose(1, 2).flatten(0, 1),
            lambda x: x.view(2, 3, 4, 8).transpose(1, 2),
        ),
    }[layout]
    options = {"scale": 1 / math.sqrt(8), "sparse_mode": mode}
    if diagonal is not None:
        options["atten_mask"] = torch.ones(2048, 2048, dtype=torch.bool).triu(1).npu()
    if layout == "TND":
        options.update(actual_seq_qlen=[3, 6], actual_seq_kvlen=[5, 10])
    seen = None if diagonal is None else torch.ones(3, 5, dtype=torch.bool).tril(diagonal)
    agree(
        lambda *parts: back(
            torch_npu.npu_fusion_attention(*map(into, parts), 4, layout, **options)[0]
        ),
        lambda *parts: torch.nn.functional.scaled_dot_product_attention(
            *parts, seen, enable_gqa=True
        ),
        *[(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8)],
    )

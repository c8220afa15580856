"""Operators that only a GPU has, against torch's other ways to the same values."""

import copy
import subprocess

import pytest

from pgsim.native.installation import find_torch, find_vendor_headers


def assert_same_values_and_gradients(torch, ours, theirs, *inputs, **tolerance):
    def evaluate(function, device):
        moved = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
        output = function(*moved)
        output = output[0] if isinstance(output, tuple) else output
        weights = torch.linspace(-1, 2, output.numel()).reshape(output.shape).to(output)
        parameters = list(function.parameters()) if isinstance(function, torch.nn.Module) else []
        return output, torch.autograd.grad(output, moved + parameters, weights)

    actual, expected = evaluate(ours, "cuda"), evaluate(theirs, "cpu")
    tolerance = {"atol": 1e-4, "rtol": 1e-4, **tolerance}
    torch.testing.assert_close(actual, expected, check_device=False, **tolerance)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("name", ["LSTM", "GRU"])
def test_recurrent_layers(torch, name, bias):
    layer = getattr(torch.nn, name)(3, 5, num_layers=2, bias=bias, bidirectional=True)
    assert_same_values_and_gradients(
        torch, copy.deepcopy(layer).cuda(), layer, torch.randn(4, 2, 3)
    )


@pytest.mark.parametrize(
    ("backend", "dtype", "heads", "options"),
    [
        ("FLASH_ATTENTION", "float16", 4, {"is_causal": True}),
        ("FLASH_ATTENTION", "float16", 2, {"enable_gqa": True, "scale": 0.2}),
        ("EFFICIENT_ATTENTION", "float32", 4, {"is_causal": True}),
        ("EFFICIENT_ATTENTION", "float32", 4, None),
    ],
)
def test_forced_attention(torch, backend, dtype, heads, options):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def attend(*tensors):
        return torch.nn.functional.scaled_dot_product_attention(*tensors, **options or {})

    shapes = [
        (2, 4, 6, 8),
        (2, heads, 6, 8),
        (2, heads, 6, 8),
        *([] if options else [(2, 1, 6, 6)]),
    ]
    inputs = [torch.randn(shape, dtype=getattr(torch, dtype)) for shape in shapes]
    forced = sdpa_kernel(getattr(SDPBackend, backend))(attend)
    assert_same_values_and_gradients(
        torch, forced, attend, *inputs, atol=1e-2 if dtype == "float16" else 1e-4, rtol=1e-2
    )


@pytest.mark.parametrize("name", ["mm", "addmm", "bmm", "baddbmm"])
def test_a_product_keeps_its_float32_sum_when_asked(torch, name):
    shape, product = (2, 3, 3) if name.startswith("b") else (3, 3), getattr(torch, name)
    given = torch.randn(3 if "add" in name else 2, *shape, device="cuda").bfloat16()
    factors = {"beta": 2, "alpha": 3} if "add" in name else {}
    expected, out = product(*given.float().cpu(), **factors), torch.empty(shape, device="cuda")
    assert product(*given, out_dtype=torch.float32, **factors).cpu().equal(expected)
    product(*given, out_dtype=torch.float32, out=out, **factors)
    assert out.cpu().equal(expected)
    with pytest.raises(RuntimeError, match=r"out_dtype is torch\.float16"):
        product(*given, out_dtype=torch.float16)


def test_attentions_dropout_is_seeded_and_the_same_in_backward(torch):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    value = torch.eye(8, device="cuda").expand(1, 1, 8, 8).clone().requires_grad_()
    outputs = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            zeros = torch.zeros_like(value)
            outputs.append(
                torch.nn.functional.scaled_dot_product_attention(zeros, zeros, value, dropout_p=0.5)
            )
    assert outputs[0].equal(outputs[2]) and not outputs[0].equal(outputs[1])
    assert set(outputs[0].unique().tolist()) <= {0, *outputs[0].max().view(1).tolist()}
    (gradient,) = torch.autograd.grad(outputs[0], value, value.detach())
    torch.testing.assert_close(gradient, outputs[0].mT)


@pytest.mark.every_device
@pytest.mark.slow_on_npu
def test_sync_batch_norm_and_torch_compile_run_unchanged(run_job, script):
    job = script("""
        import os, torch, torch.distributed as dist
        from torch import nn
        torch.accelerator.set_device_index(rank := int(os.environ["RANK"]))
        device = torch.accelerator.current_accelerator()
        dist.init_process_group(dist.get_default_backend_for_device(device))
        torch.manual_seed(0)
        whole, weights = torch.randn(2, 5, 3, 4).unbind()
        part = slice(2) if rank else slice(2, 5)
        plain, synced = nn.BatchNorm1d(3), nn.SyncBatchNorm(3).to(device)
        loss = lambda output, weights: (output.sin() * weights).sum()
        loss(plain(whole.requires_grad_()), weights).backward()
        mine = whole[part].detach().to(device).requires_grad_()
        compiled = torch.compile(loss, fullgraph=True, mode="reduce-overhead")
        compiled(synced(mine), weights[part].to(device)).backward()
        dist.all_reduce(synced.weight.grad)
        torch.testing.assert_close(
            (mine.grad, synced.weight.grad, synced.running_mean, synced.running_var),
            (whole.grad[part], plain.weight.grad, plain.running_mean, plain.running_var),
            check_device=False,
        )
        dist.destroy_process_group()
    """)
    run = run_job(job, world_size=2)
    assert run.exit_code == 0, run.output
    assert run.notes == ["torch.compile ran on aot_eager, and not on Inductor"]


def test_a_triton_kernel_runs_but_in_a_graph_gets_the_way_round(cli, script):
    job = script("""
        import torch, triton, triton.language as tl

        @triton.jit
        def double(values, COUNT: tl.constexpr):
            places = values + tl.arange(0, COUNT)
            tl.store(places, 2 * tl.load(places))

        double[(1,)](x := torch.arange(4.0, device="cuda"), 4)
        print(x.tolist())
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            double[(1,)](x, 4)
    """)
    result = cli("run", "-n", 1, job)
    assert "[0.0, 2.0, 4.0, 6.0]" in result.stdout and result.returncode == 125, result.stderr
    assert "turn CUDA graphs off" in result.stderr


@pytest.mark.parametrize(
    ("runtime", "cause"),
    [
        ("libcudart.so.13", "a CUDA kernel cannot run"),
        ("libcudart_static.a", "its own CUDA runtime"),
    ],
)
def test_a_cuda_extension_gets_the_cause_and_the_way_round(cli, script, tmp_path, runtime, cause):
    source = script(
        """
        #include <cuda_runtime_api.h>
        int main() { return cudaLaunchKernel("kernel", 1, 1, nullptr, 0, nullptr) != cudaSuccess; }
        """,
        "extension.cpp",
    )
    headers = find_vendor_headers(find_torch()).values()
    (library,) = {file for folder in headers for file in folder.parent.glob(f"lib/{runtime}")}
    includes = [f"-I{folder}" for folder in headers]
    command = ["c++", "-shared", "-fPIC", *includes, source, library, "-o", tmp_path / "ext.so"]
    subprocess.run(command, check=True)
    job = script("import ctypes, torch; raise SystemExit(ctypes.CDLL('./ext.so').main())")
    result = cli("run", "-n", 1, job)
    assert result.returncode == 125 and cause in result.stderr, result.stderr
    assert "choose the library's plain PyTorch path" in result.stderr

"""Nine ways to misuse HCCL. Every message is torch's or torch_npu's own."""

import socket

START = """
import os, torch, torch.distributed as dist, torch_npu
rank = int(os.environ["RANK"])
torch.npu.set_device(rank)
dist.init_process_group("hccl")
x = torch.ones(2, 2).npu()
"""
MISUSES = {
    "double_init": (
        "dist.init_process_group('hccl')",
        "trying to initialize the default process group twice!",
    ),
    "cpu_tensor": ("dist.all_reduce(x.cpu())", "No backend type associated with device type cpu"),
    "differing_dtypes": (
        "dist.all_gather([x.long(), x.long()], x)",
        "Invalid usage of tensors with different dtypes",
    ),
    "wrong_argument_type": (
        "dist.reduce_scatter([x], [x, x])",
        "Invalid function argument. Expected parameter `output` of type torch.Tensor",
    ),
    "different_devices": (
        "dist.reduce_scatter(x, [x.to(f'npu:{rank + 2}')] * 2)",
        "Corresponding input/output tensors to reduce_scatter must all reside on the same device",
    ),
    "non_contiguous": ("dist.all_reduce(x.t())", "RuntimeError: Tensors must be contiguous"),
}


def test_each_misuse_raises_and_the_last_ends_the_job(run_job, script):
    *caught, last = [source for source, _ in MISUSES.values()]
    attempts = "".join(f"try: {s}\nexcept Exception as e: print(repr(e))\n" for s in caught)
    outside = "dist.broadcast(x, 0, dist.new_group([0]))\ndist.barrier()\n"
    run = run_job(script(START + outside + attempts + last), world_size=2)
    first = next(rank for rank in run.ranks if rank.exit_code == 1)
    *raised, fatal = [message for _, message in MISUSES.values()]
    assert [message for message in raised if message not in first.output] == [], run.output
    assert run.exit_code == 1 and fatal in first.exception.traceback
    assert "Running broadcast on global rank 1 which does not belong to the given" in run.output


def test_address_in_use(run_job, script):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--master-port={taken.getsockname()[1]}"
        run = run_job("torchrun", port, "--nproc-per-node=2", script(START))
    assert run.exit_code == 1 and "address already in use" in run.output, run.output


def test_timeout(run_job, script):
    source = """
dist.all_reduce(x)
if rank == 0:
    dist.all_reduce(x)
torch.npu.synchronize()
"""
    run = run_job(script(START + source), world_size=2)
    assert run.exit_code == 1 and "EI0002" in run.output, run.output

"""Compares torch's float32 operator samples on the simulated device with the CPU.

operators.py [NAME...] needs the package expecttest. It runs the first samples of each operator
forward and backward, on an idle stream and behind a blocked one, and exits 1 if a value is wrong.
"""

import itertools
import os
import sys
import tempfile
import warnings
from collections import defaultdict
from typing import Any

SAMPLES = {"idle": 5, "queued": 2}
# These go through a cast to float64, for which a real NPU gives float32.
NARROWED_ON_NPU = ("double", "float_power")
BLOCK = "slow rank=0 op=all_reduce by=300ms times=always"


def evaluate(op: Any, sample: Any, device: str, is_queued: bool) -> list[Any]:
    """The results, and the gradients of a fixed sum over them."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    def move(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return (
                device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
            )
        if op.name == "tensor_split" and not value.is_floating_point():
            return value  # torch wants these indices on the host.
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)

    def block_stream() -> None:
        if is_queued:
            torch.distributed.all_reduce(torch.zeros(1, device=device))

    def tensors_in(tree: Any) -> list[Any]:
        return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]

    first, args, kwargs = arguments = tree_map(move, (sample.input, sample.args, sample.kwargs))
    block_stream()
    results = op(first, *args, **kwargs)
    gradients = []
    inputs = [tensor for tensor in tensors_in(arguments) if tensor.requires_grad]
    outputs = [t for t in tensors_in(sample.output_process_fn_grad(results)) if t.requires_grad]
    if inputs and outputs:
        block_stream()
        # tanh keeps the last bit of a large output from deciding its seed.
        seeds = [
            output.detach().tanh().cos() if output.layout == torch.strided else output.detach()
            for output in outputs
        ]
        gradients = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
    return [
        leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf
        for leaf in tree_leaves((results, gradients))
    ]


def judge(op: Any, device: str, mode: str) -> str:
    import torch

    is_seeded = "wrapper_set_seed" in getattr(getattr(op.op, "__code__", None), "co_names", ())
    is_repeatable = not (is_seeded or op.has_nondeterministic_output or "empty" in op.name)
    differentiable = op.supports_autograd and torch.float32 in op.backward_dtypes
    verdict = "void"  # The CPU has no result either.
    samples = op.sample_inputs("cpu", torch.float32, requires_grad=differentiable)
    for sample in itertools.islice(samples, SAMPLES[mode]):
        try:
            expected = evaluate(op, sample, "cpu", False)
        except Exception:
            continue
        if device == "npu" and op.name in NARROWED_ON_NPU:
            expected = [tensor.float() for tensor in expected]
        try:
            actual = evaluate(op, sample, device, mode == "queued")
        except Exception as error:
            print(f"reason {op.full_name}: {str(error).splitlines()[0][:200]}")
            return "fatal" if "Inner error" in str(error) else "raised"
        try:
            if is_repeatable:
                torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
        except AssertionError:
            return "wrong"
        verdict = "match"
    return verdict


def work(_: int, progress: str, names: list[str]) -> None:
    """After a crash or a device error the launcher restarts it, and it goes on with the next."""
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    device = torch.accelerator.current_accelerator().type
    torch.distributed.init_process_group(torch.distributed.get_default_backend_for_device(device))
    torch.distributed.all_reduce(torch.zeros(1, device=device))
    ops = [
        op for op in op_db if torch.float32 in op.dtypes and (not names or op.full_name in names)
    ]
    with open(progress, "a+", buffering=1) as log:
        log.seek(0)
        started = log.read().count("crashed")
        for op, mode in list(itertools.product(ops, SAMPLES))[started:]:
            print(op.full_name, mode, "crashed", file=log)
            print(op.full_name, mode, verdict := judge(op, device, mode), file=log)
            if verdict == "fatal":  # torch_npu's task queue would drop all later work.
                os._exit(1)
            torch.ones(1, device=device).cpu()
    os._exit(0)


def main(*names: str) -> int:
    import pgsim

    with tempfile.TemporaryDirectory() as folder:
        progress = f"{folder}/progress"
        run = pgsim.spawn(
            work,
            world_size=1,
            args=[progress, names],
            faults=BLOCK,
            restarts=100,
            out=f"{folder}/run",
            check=False,  # Refused operators are what it counts.
        )
        if run.outcome != "completed" or not all(fault.fired for fault in run.faults):
            sys.exit(run.output[-4000:])
        print(
            *sorted({line for line in run.output.splitlines() if line.startswith("reason ")}),
            sep="\n",
        )
        with open(progress) as log:
            last = {(name, mode): verdict for name, mode, verdict in map(str.split, log)}
    for mode in SAMPLES:
        found = defaultdict(list)
        for (name, its_mode), verdict in last.items():
            if its_mode == mode and verdict != "void":
                found[verdict].append(name)
        matched, total = (
            len(found.pop("match", [])),
            sum(m == mode and v != "void" for (_, m), v in last.items()),
        )
        print(f"{mode}: {matched} of {total} match ({100 * matched / total:.1f}%)")
        for verdict, ops in found.items():
            print(f"  {verdict}:", *ops)
    return "wrong" in last.values()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

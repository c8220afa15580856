"""Small jobs that take each library down the path of a known race: jobs.py NAME [OPTION]

None of them knows of pgsim. With `late`, those that call `hold_up` keep a stream busy there, so
that a true race changes the values that they print. `sanitizer` turns torch's own check on.
"""

import os
import sys
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

WIDTH = 32
STEPS = 3


def make_net() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(6))).cuda()


def make_batch() -> torch.Tensor:
    return torch.randn(16, WIDTH, device="cuda") + dist.get_rank()


def side_stream() -> torch.cuda.Stream:
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return stream


def hold_up(*_: object) -> None:
    if "late" in sys.argv:
        torch.cuda._sleep(10**9)


def print_values(tensors: Iterable[torch.Tensor]) -> None:
    values = [getattr(tensor, "_local_tensor", tensor).tolist() for tensor in tensors]
    sys.stdout.write(f"rank {dist.get_rank()} has values {zlib.crc32(repr(values).encode())}\n")


class OnTwoStreams(nn.Module):
    """Autograd runs each layer's backward, and so its gradient's hook, on the layer's stream."""

    def __init__(self) -> None:
        super().__init__()
        self.layers, self.streams = make_net(), [side_stream(), side_stream()]

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        outer, results = torch.cuda.current_stream(), []
        for index, layer in enumerate(self.layers):
            (stream := self.streams[index % 2]).wait_stream(outer)
            with torch.cuda.stream(stream):
                results.append(layer(batch))
            outer.wait_stream(stream)
            batch.record_stream(stream)
            results[-1].record_stream(outer)
        return torch.stack(results)


def train_with_zero(
    model: nn.Module, stage: int, layers_in_a_bucket: float, **options: Any
) -> None:
    import deepspeed

    size = int(layers_in_a_bucket * WIDTH * WIDTH)
    zero = {"stage": stage, "overlap_comm": True, "reduce_bucket_size": size, **options}
    optimizer = {"type": "AdamW", "params": {"lr": 0.01, "torch_adam": True}}
    config = {
        "train_micro_batch_size_per_gpu": 16,
        "optimizer": optimizer,
        "zero_optimization": zero,
    }
    engine, *_ = deepspeed.initialize(model=model, config=config)
    if reduce := getattr(engine.optimizer, "allreduce_and_scatter", None):
        engine.optimizer.allreduce_and_scatter = lambda *a, **k: (hold_up(), reduce(*a, **k))
    for _ in range(STEPS):
        engine.backward(engine(make_batch()).square().mean())
        engine.step()
    print_values(model.parameters())


def zero2() -> None:
    train_with_zero(make_net(), 2, 2, contiguous_gradients=True)


def zero2_with_layers_larger_than_a_bucket() -> None:
    train_with_zero(make_net(), 2, 0.5, contiguous_gradients=True)


def zero2_of_2024() -> None:
    import numpy
    from torch.distributed.elastic.agent.server import api

    # Parts of DeepSpeed that are not used here import these, which have since been dropped.
    vars(api)["_get_socket_with_port"] = vars(numpy)["BUFSIZE"] = None
    zero2()


def zero2_on_two_streams() -> None:
    train_with_zero(OnTwoStreams(), 2, 2, contiguous_gradients=True)


def zero3_on_a_side_stream() -> None:
    with torch.cuda.stream(side_stream()):
        train_with_zero(make_net(), 3, 2)


def offload_on_a_side_stream() -> None:
    from trl.models.activation_offloading import OffloadActivations

    net, offloading = make_net(), OffloadActivations(use_streams=True, min_offload_size=0)
    offloading.update_model_params(net)
    with torch.cuda.stream(side_stream()):
        for _ in range(STEPS):
            with offloading:
                loss = net(make_batch()).square().mean()
            loss.backward()


def megatron_on_a_side_stream() -> None:
    from megatron.core import parallel_state
    from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig
    from megatron.core.transformer import TransformerConfig

    parallel_state.initialize_model_parallel(num_distributed_optimizer_instances=2)
    settings = DistributedDataParallelConfig(
        overlap_grad_reduce=True,
        use_distributed_optimizer=True,
        num_distributed_optimizer_instances=2,
        bucket_size=WIDTH * WIDTH,
    )
    config, net = TransformerConfig(num_layers=1, num_attention_heads=1), make_net()
    # Megatron's own get_model does this, for the sake of CUDA graphs.
    with torch.cuda.stream(stream := side_stream()):
        model = DistributedDataParallel(config, settings, net)
    torch.cuda.current_stream().wait_stream(stream)
    for _ in range(STEPS):
        model.zero_grad_buffer()
        model(make_batch()).square().mean().backward()
        model.finish_grad_sync()


def train_offloaded(*shape: int, all_reduce_hook: Callable[..., None] | None = None) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard

    names, net = ("replicate", "shard")[-len(shape) :], make_net()
    mesh = init_device_mesh("cuda", shape, mesh_dim_names=names)
    for module in (*net, net):
        sharded = fully_shard(module, mesh=mesh, offload_policy=CPUOffloadPolicy())
        if all_reduce_hook:
            sharded.set_all_reduce_hook(all_reduce_hook)
    for _ in range(STEPS):
        net.zero_grad()
        net(make_batch()).square().mean().backward()
    print_values(weight.grad for weight in net.parameters())


def hsdp_with_offload() -> None:
    train_offloaded(2, 2, all_reduce_hook=hold_up if "late" in sys.argv else None)


def hsdp_with_offload_and_no_hold() -> None:
    """torch keeps the reduced gradients alive until backward ends. This takes that away."""
    from torch.distributed.fsdp._fully_shard import _fsdp_param_group as groups

    state = groups.AllReduceState
    groups.AllReduceState = lambda _, event: state(None, event)
    hsdp_with_offload()


def fsdp_with_offload_and_a_hook() -> None:
    train_offloaded(2, all_reduce_hook=hold_up)


def lightning_ddp() -> None:
    """Ranks start with weights of their own, which DDP replaces with those of rank 0."""
    import lightning
    from torch.nn.parallel import distributed
    from torch.utils._python_dispatch import TorchDispatchMode

    class LateCopies(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if op is torch.ops.aten.copy_.default:
                hold_up()
            return op(*args, **(kwargs or {}))

    def sync_late(*args: Any, sync: Any = distributed._sync_module_states, **kwargs: Any) -> None:
        with LateCopies():
            sync(*args, **kwargs)

    distributed._sync_module_states = sync_late
    fabric = lightning.Fabric(accelerator="cuda", devices=dist.get_world_size(), strategy="ddp")
    fabric.launch()
    torch.manual_seed(dist.get_rank())
    batch = make_batch()
    print_values([fabric.setup_module(nn.Linear(WIDTH, WIDTH))(batch)])


def main() -> None:
    job: Callable[[], None] = globals()[sys.argv[1]]
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if "sanitizer" in sys.argv:
        from torch.cuda._sanitizer import enable_cuda_sanitizer

        enable_cuda_sanitizer()
    dist.init_process_group("nccl")
    job()
    torch.cuda.synchronize()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

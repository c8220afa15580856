"""CUDA graphs, memory that processes share, NVML and 16-bit products."""

import copy
from functools import partial
from itertools import pairwise

import pynvml
import pytest
import torch
import torch.distributed as dist
from checks import run_checks
from torch import nn
from torch.nn.attention.varlen import varlen_attn


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        return graph, work()


def cuda_check_a_capture_runs_nothing_and_a_replay_reads_its_inputs_again(rank):
    x, total = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")
    graph, y = captured(lambda: total.add_(x) * 2)
    assert total.tolist() == [0] * 4
    for value in (1, 10):
        x.fill_(value)
        graph.replay()
    assert (total.tolist(), y.tolist()) == ([11] * 4, [22] * 4)


def cuda_check_replays_draw_what_eager_calls_would(rank):
    def draw():
        return torch.rand(5, device="cuda") + nn.functional.dropout(torch.ones(5, device="cuda"))

    torch.manual_seed(1)
    expected = [draw().tolist() for _ in range(3)]
    graph, drawn = captured(draw)
    torch.manual_seed(1)
    found = [graph.replay() or drawn.tolist() for _ in range(2)]
    assert [*found, draw().tolist()] == expected and expected[0] != expected[1]


def cuda_check_a_graph_forks_and_joins_streams(rank):
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()

    def branch():
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            left = x * 2
        right = x * 3
        main.wait_stream(side)
        return left + right

    graph, y = captured(branch)
    x.fill_(2)
    graph.replay()
    assert y.tolist() == [10] * 4


def cuda_check_a_capture_may_ask_for_annotations(rank):
    x = torch.ones(4, device="cuda")
    graph, y = captured(lambda: x + 1, enable_annotations=True)
    graph.replay()
    assert y.tolist() == [2] * 4


def cuda_check_graphs_share_a_pool(rank):
    x = torch.ones(4, device="cuda")
    first, y = captured(lambda: x + 1)
    second, z = captured(lambda: y * 5, pool=first.pool())
    first.replay()
    second.replay()
    assert z.tolist() == [10] * 4


def cuda_check_a_replay_copies_from_pinned_memory(rank):
    host = torch.zeros(4).pin_memory()
    graph, y = captured(lambda: host.to("cuda", non_blocking=True) + 1)
    host.fill_(6)
    graph.replay()
    assert y.tolist() == [7] * 4


def cuda_check_graphed_training_gives_the_eager_weights(rank):
    def train(model, as_graph):
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1, capturable=True)

        def step():
            model(x).square().mean().backward()
            for parameter in model.parameters():
                dist.all_reduce(parameter.grad)
            optimizer.step()

        step()
        optimizer.zero_grad()
        graph = captured(step)[0] if as_graph else None
        for _ in range(3):
            graph.replay() if graph else (step(), optimizer.zero_grad())
        return [parameter.tolist() for parameter in model.parameters()]

    dist.init_process_group("nccl")
    x = torch.randn(4, 3, device="cuda") + rank
    model = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2)).cuda()
    assert train(copy.deepcopy(model), as_graph=True) == train(model, as_graph=False)
    dist.destroy_process_group()


def cuda_check_graphed_callables_give_the_eager_gradients(rank):
    eager, x = nn.Linear(3, 2).cuda(), torch.randn(4, 3, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(eager), (torch.ones_like(x),))
    for model in (eager, graphed):
        model(x).square().sum().backward()
    assert torch.equal(eager.weight.grad, graphed.weight.grad)


def attend_to_each(query, key, value, query_bounds, key_bounds, window):
    """What `varlen_attn` should give, one sequence at a time."""
    outputs = []
    for rows, keys in zip(pairwise(query_bounds), pairwise(key_bounds), strict=True):
        own = query[slice(*rows)], key[slice(*keys)], value[slice(*keys)]
        seen = torch.ones(len(own[0]), len(own[1]), dtype=torch.bool)
        last = len(own[1]) - len(own[0])
        seen = seen.tril(last + window[1]) if window[1] >= 0 else seen
        seen = seen.triu(last - window[0]) if window[0] >= 0 else seen
        by_head = (tensor.transpose(0, 1) for tensor in own)
        output = nn.functional.scaled_dot_product_attention(*by_head, seen, enable_gqa=True)
        outputs.append(output.transpose(0, 1))
    return torch.cat(outputs)


def cuda_check_packed_attention_reads_its_bounds_at_each_replay(rank):
    torch.nn.attention.activate_flash_attention_impl("FA3")
    torch.manual_seed(0)
    given = [torch.randn(rows, heads, 8).half() for rows, heads in [(9, 4), (12, 2), (12, 2)]]
    on_host = [tensor.float().requires_grad_() for tensor in given]
    weights = torch.randn(9, 4, 8)
    on_device = weights.half().cuda()

    def attend(window, query, key, value, bounds, weights):
        output = varlen_attn(query, key, value, *bounds, 6, 7, window_size=window, enable_gqa=True)
        return output, *torch.autograd.grad(output, (query, key, value), weights)

    for window in [(-1, -1), (-1, 0), (2, 1)]:
        bounds = torch.zeros(2, 4, dtype=torch.int32, device="cuda")
        inputs = [tensor.cuda().requires_grad_() for tensor in given]
        graph, found = captured(partial(attend, window, *inputs, bounds, on_device))
        for ends in ([0, 2, 6, 9], [0, 3, 9, 12]), ([0, 6, 9, 9], [0, 7, 12, 12]):
            bounds.copy_(torch.tensor(ends))
            graph.replay()
            output = attend_to_each(*on_host, *ends, window)
            expected = output, *torch.autograd.grad(output, on_host, weights)
            torch.testing.assert_close(
                [tensor.float().cpu() for tensor in found], expected, atol=1e-2, rtol=1e-2
            )


def add_when_told(shared, told, done):
    told.wait()
    shared.add_(1)
    done.record()
    done.synchronize()


def cuda_check_a_child_shares_a_view_and_events(rank):
    if rank == 0:
        x = torch.zeros(6, device="cuda")
        told, done = (torch.cuda.Event(interprocess=True) for _ in range(2))
        x.fill_(5)
        told.record()
        context = torch.multiprocessing.get_context("spawn")
        child = context.Process(target=add_when_told, args=[x[2:4], told, done])
        child.start()
        child.join()
        done.wait()
        assert (child.exitcode, x.tolist()) == (0, [5, 5, 6, 6, 5, 5])


def cuda_check_nvml_follows_memory(rank):
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(rank)
    torch.cuda.empty_cache()
    before = pynvml.nvmlDeviceGetMemoryInfo(handle)
    held = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    assert pynvml.nvmlDeviceGetMemoryInfo(handle).used - before.used == held.numel()
    assert "uses" in torch.cuda.list_gpu_processes()


def cuda_check_16_bit_products_are_summed_in_float32(rank):
    for dtype in (torch.bfloat16, torch.float16):
        a, b = torch.randn(2, 3, 4096).to(dtype)
        found = a.cuda() @ b.cuda().T
        assert torch.equal(found.cpu(), (a.float() @ b.float().T).to(dtype))
        with pytest.raises(RuntimeError, match="same dtype"):
            a.cuda() @ b.cuda().T.float()


if __name__ == "__main__":
    run_checks(dict(globals()))

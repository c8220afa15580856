"""Bringing devices up, and the device states that last as long as a process."""

import pytest

import pgsim


def assert_prints(result, expected):
    assert (result.returncode, result.stdout.strip()) == (0, expected), result.stderr


def test_importing_pgsim_loads_nothing(python):
    source = (
        "import sys, pgsim; print([m for m in sys.modules if m.startswith(('torch', 'pgsim.'))])"
    )
    assert_prints(python(source), "[]")


def test_devices_come_up_after_torch_has_found_none(python):
    result = python("""
        import torch, pgsim
        had_some = torch.cuda.is_available()
        torch.ones(1, requires_grad=True).sum().backward()
        pgsim.simulate_devices("cuda", 3, memory="1GiB")
        x = torch.ones(2, device="cuda:2")
        torch.ones(1, device="cuda", requires_grad=True).sum().backward()
        group = pgsim.SimulatedProcessGroup("nccl")
        group.simulate_timeout()
        work = group.allreduce([x])
        print(had_some, torch.cuda.device_count(), torch.cuda.mem_get_info(2)[1] >> 30)
        print((x + 1).tolist(), work.is_completed())
    """)
    assert_prints(result, "False 3 1\n[2.0, 2.0] False")


def test_the_backend_needs_no_import_of_pgsim(python):
    result = python("""
        import torch, torch.distributed as dist
        dist.init_process_group("cpu:gloo,cuda:pgsim", store=dist.HashStore(), rank=0, world_size=1)
        x = torch.ones(1, device="cuda")
        dist.all_reduce(x)
        print(type(dist.group.WORLD._get_backend(x.device)).__name__, x.item())
        dist.destroy_process_group()
    """)
    assert_prints(result, "SimulatedProcessGroupNCCL 1.0")


def test_visible_devices_keep_their_identity(python):
    result = python(
        """
        import pgsim
        pgsim.simulate_devices("cuda", 4)
        import torch
        from_nvml = torch.cuda._raw_device_uuid_nvml()
        uuids = [f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(2)]
        print(len(from_nvml), torch.cuda.device_count(), [from_nvml.index(u) for u in uuids])
        """,
        CUDA_VISIBLE_DEVICES="3,1",
    )
    assert_prints(result, "4 2 [3, 1]")


def test_expandable_segments_grow_shrink_and_end(python):
    result = python(
        """
        import pgsim
        pgsim.simulate_devices("cuda", memory="256MiB")
        import torch
        free_at_first = torch.cuda.mem_get_info()[0]
        x = torch.ones(20 << 20, device="cuda")
        try:
            torch.empty(60 << 20, device="cuda")
        except torch.OutOfMemoryError:
            print(x[-1].item(), torch.cuda.memory_snapshot()[0]["is_expandable"])
        del x
        torch.cuda.empty_cache()
        print(torch.cuda.mem_get_info()[0] == free_at_first)
        """,
        PYTORCH_ALLOC_CONF="expandable_segments:True",
    )
    assert_prints(result, "1.0 True\nTrue")


@pytest.mark.parametrize("busy_cycles", [0, 10**9])
def test_a_bad_index_is_a_later_and_sticky_device_error(python, busy_cycles):
    result = python(f"""
        import pgsim
        pgsim.simulate_devices("cuda")
        import torch
        x, index = torch.ones(4, device="cuda"), torch.tensor([9], device="cuda")
        if {busy_cycles}:
            torch.cuda._sleep({busy_cycles})
        y = x[index]
        for later in (y.cpu, x.sum, torch.cuda.synchronize):
            try:
                later()
            except torch.AcceleratorError as error:
                print(str(error).splitlines()[0])
    """)
    assert_prints(result, "\n".join(["CUDA error: device-side assert triggered"] * 3))
    assert "index 9 is out of bounds" in result.stderr


def test_calls_and_kernels_that_are_not_simulated_fail_by_name(run_job, script):
    run = run_job(
        script("""
            import ctypes, torch
            x = torch.eye(3, device="cuda")
            def clone_a_graph():
                torch.cuda.check_error(ctypes.CDLL("libcuda.so.1").cudaGraphClone(None, None))
            for call in (clone_a_graph, lambda: x.to_sparse().t().coalesce()):
                try:
                    call()
                except RuntimeError as error:
                    print(str(error).splitlines()[0])
        """),
        world_size=1,
    )
    assert "pgsim does not simulate cudaGraphClone" in run.output
    assert "pgsim does not simulate the CUDA kernel" in run.output
    assert run.unsimulated[0] == "cudaGraphClone"


def test_devices_in_use_cannot_change(torch):
    assert torch.cuda.device_count() == 8
    pgsim.simulate_devices("cuda", 8)
    with pytest.raises(pgsim.PgsimError, match=r"Fix: call pgsim\.simulate_devices"):
        pgsim.simulate_devices("cuda", 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("tpu",), "device is 'tpu'; expected one of cuda"), (("cuda", 0), "from 1 to 127")],
)
def test_bad_arguments_show_the_choices(arguments, message):
    with pytest.raises(pgsim.UsageError, match=message):
        pgsim.simulate_devices(*arguments)

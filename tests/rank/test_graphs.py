"""What goes wrong with CUDA graphs. The graphs that work are in tests/jobs/graphs.py."""

import pytest

GRAPHED_TRAINING = """
    import os, torch, torch.distributed as dist
    torch.cuda.set_device(int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    torch.manual_seed(0)
    model = torch.nn.Linear(2, 2, bias=False).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step():
        model(x).sum().backward()
        dist.all_reduce(model.weight.grad)
        optimizer.step()

    x = torch.ones(1, 2, device="cuda")
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    for number in range(2, 6):
        graph.replay()
        torch.cuda.synchronize()
        print("finished step", number, flush=True)
    dist.destroy_process_group()
"""


@pytest.mark.parametrize("moment", ["step=4 phase=backward", "op=all_reduce nth=4"])
def test_a_replay_is_a_step_with_phases_and_collectives(run_job, script, moment):
    run = run_job(script(GRAPHED_TRAINING), world_size=2, faults=f"kill rank=1 {moment}")
    assert run.ranks[1].output.split()[-1] == "3" and run.diagnosis.culprits == [1], run.output


def test_a_hang_in_a_replay_escapes_the_watchdog(run_job, script):
    run = run_job(script(GRAPHED_TRAINING), world_size=2, faults="hang rank=1 step=3")
    assert (run.outcome, run.diagnosis.culprits) == ("hung", [1]), run.output
    assert "Watchdog caught" not in run.output


@pytest.mark.slow
def test_a_live_graph_blocks_destroy(run_job, script):
    run = run_job(script(GRAPHED_TRAINING), world_size=2)
    assert run.outcome == "hung" and "finished step 5" in run.output, run.output
    assert "in destroy_process_group" in run.stuck[0].stack


def test_a_capture_refuses_what_needs_the_device_now(run_job, script):
    job = script("""
        import torch
        x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()

        def leave_a_stream_out():
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                x + 1

        for work in (x.tolist, x.nonzero, torch.cuda.synchronize, leave_a_stream_out):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin()
                for call in (work, graph.capture_end):
                    try:
                        call()
                    except RuntimeError as error:
                        print(str(error).splitlines()[0], flush=True)
    """)
    output = run_job(job, world_size=1).output
    assert output.count("operation not permitted when stream is capturing") >= 2, output
    assert output.count("a previous error during capture") >= 2, output
    assert "capturing stream has unjoined work" in output


def test_normal_checks_its_deviations_on_the_device_and_so_can_be_captured(run_job, script):
    job = script("""
        import torch
        means, deviations = torch.zeros(100, device="cuda"), torch.ones(100, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            drawn = torch.normal(means, 1.0) + torch.normal(means, deviations)
        means += 50
        graph.replay()
        print("mean", round(drawn.mean().item() / 10))
        torch.normal(means, -deviations)
        print("launched", flush=True)
        torch.cuda.synchronize()
    """)
    output = run_job(job, world_size=1).output
    assert "mean 10" in output and "launched" in output and "device-side assert" in output, output


def test_a_replay_races_with_a_stream_that_it_did_not_wait_for(run_job, script):
    job = script("""
        import torch
        x = torch.zeros(4, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x + 1
        with torch.cuda.stream(torch.cuda.Stream()):
            x.fill_(1)
        graph.replay()
    """)
    (race,) = run_job(job, world_size=1).races
    assert (race.kind, race.first.op, race.second.op) == ("read_after_write", "fill_", "add")


def test_nvml_tells_of_a_lost_device_and_of_a_call_that_it_lacks(run_job, script):
    job = script("""
        import pynvml, torch.distributed as dist
        dist.init_process_group("gloo")
        pynvml.nvmlInit()
        for read in (pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlDeviceGetVbiosVersion):
            try:
                read(pynvml.nvmlDeviceGetHandleByIndex(0))
            except pynvml.NVMLError as error:
                print(error)
        pynvml.nvmlUnitGetCount()
    """)
    run = run_job(job, world_size=1, faults="device_error rank=0 code=lost")
    assert "GPU is lost" in run.output and run.exit_code == 125, run.output
    assert "nvmlUnitGetCount" in run.errors[-1]

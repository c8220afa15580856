"""Where steps and phases begin, however the model is run."""

import json
import subprocess
import sys

from conftest import JOBS


def test_steps_and_phases_begin_in_the_right_places_and_change_no_graph():
    job = subprocess.run(
        [sys.executable, JOBS / "steps.py"], capture_output=True, text=True, check=False
    )
    assert job.returncode == 0 and "Warning" not in job.stderr, job.stderr
    notes = json.loads(job.stdout)
    iteration = [
        "forward in teacher",
        *("step in student", "forward in student"),
        *("backward in loss", "optimizer in update", "forward in evaluation"),
    ]
    for way in ("eager", "in place", "wrapped", "function", "layer", "nested", "checkpoint"):
        assert notes[way] == iteration * 2, way
    watched, unwatched = notes["graphs"]
    assert watched == unwatched != []

    assert notes["inference"] == ["step in inference", *["forward in inference"] * 2]
    whole = [f"{what} in whole" for what in ("step", "forward", "backward", "optimizer")]
    assert notes["whole_step"] == [*whole, "optimizer in second"] * 2
    assert notes["closure_and_failure"] == [
        *("optimizer in closure", "step in closure", "forward in closure"),
        *("then optimizer", "then none", "optimizer in update"),
    ]
    assert notes["without_gradients"] == [
        "forward in trial",
        "step in update",
        "optimizer in update",
    ]


def test_faults_find_the_steps_of_a_compiled_model_on_a_device(run_job, script):
    job = script("""
        import torch, torch.distributed as dist
        device = torch.accelerator.current_accelerator()
        dist.init_process_group(dist.get_default_backend_for_device(device))
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(device))
        optimizer, x = torch.optim.SGD(model.parameters()), torch.ones(2, 2, device=device)
        forward = torch.compile(lambda: model(x).sum())
        for step in range(1, 5):
            try:
                loss = forward()
            except RuntimeError as error:
                print("caught", error, "in step", step)
                loss = forward()
            loss.backward()
            optimizer.step()
            with torch.no_grad():
                model(x)
        dist.destroy_process_group()
    """)
    faults = ["raise rank=0 step=1 message=a", "raise rank=0 step=3 phase=forward message=b"]
    run = run_job(job, world_size=1, faults=faults)
    caught = [line for line in run.output.splitlines() if line.startswith("caught")]
    assert (run.exit_code, caught) == (0, ["caught a in step 1", "caught b in step 3"]), run.output

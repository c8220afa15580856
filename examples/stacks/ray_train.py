"""Ray Train on a cluster of its own, which asks nothing of another machine: ray_train.py FOLDER"""

import os
import site
import sys
import tempfile
from pathlib import Path

FOLDER = Path(sys.argv[1]).resolve()
# Ray's sockets lie in here, and their paths have to be short.
HOME = tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)
# Without this file Ray asks the clouds' metadata servers, even with usage statistics off.
Path(HOME.name, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.update(
    PYTHONUSERBASE=site.getuserbase(),
    HOME=HOME.name,
    RAY_USAGE_STATS_ENABLED="0",
    # The node's address is then loopback. Ray reads this when it is imported.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    # Ray would take the ranks' lines for repeats of each other.
    RAY_DEDUP_LOGS="0",
)


def train() -> None:
    import torch
    from common import STEPS, batch_of, say, say_weights, small_net
    from ray.train import Checkpoint, get_checkpoint, get_context, report
    from ray.train.torch import get_device, prepare_model

    rank, net, done = get_context().get_world_rank(), small_net(), 0
    if checkpoint := get_checkpoint():
        done, weights = torch.load(Path(checkpoint.path, "state"), map_location="cpu")
        net.load_state_dict(weights)
        say(f"resumed after step {done}")
    model = prepare_model(net)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(done + 1, STEPS + 1):
        optimizer.zero_grad()
        model(batch_of(step, rank).to(get_device())).square().mean().backward()
        optimizer.step()
        with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
            torch.save((step, net.state_dict()), Path(folder, "state"))
            report({"step": step}, checkpoint=None if rank else Checkpoint.from_directory(folder))
    say_weights(net)


def main() -> None:
    import ray
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    # Ray would ask a metadata server about any TPU that it found.
    ray.init("local", include_dashboard=False, resources={"TPU": 0}, _temp_dir=HOME.name)
    TorchTrainer(
        train,
        scaling_config=ScalingConfig(num_workers=2, use_gpu=True),
        run_config=RunConfig(storage_path=str(FOLDER), failure_config=FailureConfig(1)),
    ).fit()
    ray.shutdown()


with HOME:
    main()

"""In-place recovery on Ascend: after a fault, every rank restarts its device and redoes the step.

    pgsim run -n 2 examples/uce_recovery.py
    pgsim run --fault 'uce rank=1 step=3' -n 2 examples/uce_recovery.py

Both end with the same weights. The job knows nothing of pgsim.
"""

import argparse
import copy
import hashlib
import os
import re
import sys
import threading

import torch
import torch.distributed as dist
import torch_npu
from torch import nn

RECOVERABLE = re.compile(
    "UCE ERROR|HBM MULTI BIT ECC ERROR|HCCS LINK ERROR|HCCL OP RETRY FAILED|FORCE STOP"
    "|SUSPECT MEM ERROR|SUSPECT REMOTE ERROR"
)


def say(text: str) -> None:
    sys.stdout.write(f"[{dist.get_rank()}] {text}\n")


class Coordinator:
    """Agrees through the store, which still works when the devices do not."""

    def __init__(self, device: int) -> None:
        self.store = dist.distributed_c10d._get_default_store()
        self.device = device
        self.attempts = 0

    def attempt(self, work) -> bool:
        """Returns whether `work` succeeded on every rank. If not, the device has been stopped."""
        self.attempts += 1
        verdict = f"verdict {self.attempts}"
        over = threading.Event()
        monitor = threading.Thread(target=self.stop_on_failure, args=(verdict, over), daemon=True)
        monitor.start()
        try:
            work()
            torch.npu.synchronize()
            if self.store.add(f"successes {self.attempts}", 1) == dist.get_world_size():
                self.store.set(verdict, "ok")
        except RuntimeError as error:
            cause = RECOVERABLE.search(str(error))
            if not cause and not self.store.check([verdict]):
                raise
            say(cause[0] if cause else "cut short by the stop")
            self.store.set(verdict, "failed")
        over.set()
        monitor.join()
        return self.store.get(verdict) == b"ok"

    def stop_on_failure(self, verdict: str, over: threading.Event) -> None:
        """Frees a main thread that is blocked behind a collective."""
        if self.store.clone().get(verdict) != b"ok":
            torch_npu.npu.stop_device(self.device)
            # With the task queue off, a stop does not reach the work that comes after it.
            while not over.wait(1):
                torch_npu.npu.stop_device(self.device)

    def meet(self, place: str) -> None:
        self.store.set(f"{place} {self.attempts} {dist.get_rank()}", "")
        self.store.wait([f"{place} {self.attempts} {r}" for r in range(dist.get_world_size())])


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume", action="store_true", help="keep the links; do not rebuild them")
    args = parser.parse_args()

    index = int(os.environ["LOCAL_RANK"])
    torch.npu.set_device(index)
    dist.init_process_group("hccl")
    coordinator = Coordinator(index)
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 1))
    # Values on the device may be lost, so the last good ones are kept on the host.
    good = copy.deepcopy(net.state_dict())
    optimizer = torch.optim.SGD(net.npu().parameters(), lr=0.02)
    step, latest = 1, good

    def train() -> None:
        nonlocal latest
        data = torch.Generator().manual_seed(1000 * step + dist.get_rank())
        batch = torch.randn(16, 8, generator=data).npu()
        optimizer.zero_grad()
        nn.functional.mse_loss(net(batch), batch.sum(dim=1, keepdim=True)).backward()
        for weight in net.parameters():
            dist.all_reduce(weight.grad)
        optimizer.step()
        latest = {name: value.cpu() for name, value in net.state_dict().items()}

    while step <= 6:
        if coordinator.attempt(train):
            step, good = step + 1, latest
            continue
        say(f"memory is damaged: {bool(torch_npu.npu.check_uce_in_memory(index))}")
        torch_npu.npu.restart_device(index)
        coordinator.meet("restarted")
        dist.reinit_process_group(rebuild_link=not args.resume)
        coordinator.meet("relinked")
        net.load_state_dict(good)

    flat = nn.utils.parameters_to_vector(net.parameters())
    say(f"weights {hashlib.sha256(repr(flat.tolist()).encode()).hexdigest()[:16]}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

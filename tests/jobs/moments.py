"""Goes through every phase, and tries each part again if it raises."""

import threading

import torch
import torch.distributed as dist


class Saver:
    def save(self):
        pass


def save():
    """Not the one that the fault names."""


def in_thread():
    pass


def attempt(place, call, again=True):
    try:
        return call()
    except RuntimeError as error:
        print("caught", type(error).__name__, str(error).split()[0], "in", place)
        return call() if again else None


device = torch.accelerator.current_accelerator()
attempt("init", lambda: dist.init_process_group(dist.get_default_backend_for_device(device)))
net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step in range(1, 6):
    loss = attempt(f"forward {step}", lambda: net(torch.ones(2, device=device)).sum())
    attempt(f"backward {step}", loss.backward)
    attempt(f"optimizer {step}", optimizer.step)
    save()
    attempt(f"save {step}", Saver().save, again=False)
thread = threading.Thread(target=attempt, args=("thread", in_thread))
thread.start()
thread.join()
attempt("destroy", dist.destroy_process_group)

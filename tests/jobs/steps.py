"""Trains in many ways, and prints where the steps and the phases of each were seen to begin."""

import json

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pgsim.rank.moments import phases, steps


class Notebook:
    """Takes the extension's place, and notes what it is told in the part of the job given."""

    def __init__(self):
        self.phase, self.part, self.notes = "", "", []

    def is_capturing(self):
        return False

    def start_step(self):
        self.notes.append(f"step in {self.part}")

    def set_phase(self, phase):
        outer, self.phase = self.phase, phase
        return outer

    def reach(self, _):
        self.notes.append(f"{self.phase} in {self.part}")

    def during(self, part, function, *args):
        self.part = part
        return function(*args)


notebook, x, graphs = Notebook(), torch.ones(2, 2, requires_grad=True), []


def backend(graph, _):
    graphs.append(graph.code)
    return graph.forward


def compiled(target, **options):
    return torch.compile(target, backend=backend, **options)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 2)

    def forward(self, x):
        return self.layer(x).relu()


def in_place(net):
    net.compile(backend=backend, fullgraph=True)
    return net


def with_compiled_layer(net):
    net.layer = compiled(net.layer)
    return net


FORWARDS = {
    "eager": lambda net: net,
    "in place": in_place,
    "wrapped": lambda net: compiled(net, fullgraph=True),
    "function": lambda net: compiled(lambda x: net(x) + 1, fullgraph=True),
    "layer": with_compiled_layer,
    "nested": lambda net: compiled(with_compiled_layer(net), fullgraph=True),
    "checkpoint": lambda net: lambda x: checkpoint(net, x, use_reentrant=True),
}


def train(make_forward):
    net, teacher = Net(), Net()
    forward, optimizer = make_forward(net), torch.optim.SGD(net.parameters())
    loss = compiled(lambda y: y.sum())
    for _ in range(2):
        notebook.during("teacher", torch.no_grad()(teacher), x)
        output = notebook.during("student", forward, x)
        notebook.during("loss", lambda y: loss(y).backward(), output)
        notebook.during("update", optimizer.step)
        notebook.during("evaluation", torch.inference_mode()(forward), x)


def whole_step():
    net = Net()
    first, second = (torch.optim.SGD([parameter]) for parameter in net.parameters())

    @compiled
    def step():
        net(x).sum().backward()
        first.step()

    for _ in range(2):
        notebook.during("whole", step)
        notebook.during("second", compiled(second.step))


def closure_and_failure():
    net = Net()
    optimizer = torch.optim.SGD(net.parameters())

    def closure():
        net(x)
        notebook.notes.append(f"then {notebook.phase}")
        raise ValueError

    try:
        notebook.during("closure", optimizer.step, closure)
    except ValueError:
        notebook.notes.append(f"then {notebook.phase or 'none'}")
    notebook.during("update", optimizer.step)


def without_gradients():
    net = Net()
    notebook.during("trial", torch.no_grad()(net), x)
    notebook.during("update", torch.optim.SGD(net.parameters()).step)


def inference():
    for _ in range(2):
        notebook.during("inference", torch.inference_mode()(Net()), x)


def notes_of(function, *args):
    notebook.notes = []
    function(*args)
    return notebook.notes[:]


def graphs_of_all():
    """With the graphs, it returns the notes of each way to run a forward."""
    notes = {}
    for name, make_forward in FORWARDS.items():
        torch.compiler.reset()
        notes[name] = notes_of(train, make_forward)
    found = graphs[:]
    graphs.clear()
    return found, notes


if __name__ == "__main__":
    phases.follow(notebook, "forward")
    results = {"inference": notes_of(inference)}
    torch.optim.SGD([x]).step()
    watched, notes = graphs_of_all()
    for function in (whole_step, closure_and_failure, without_gradients):
        results[function.__name__] = notes_of(function)
    graphs.clear()
    with steps.follow_forwards()._paused():
        unwatched, _ = graphs_of_all()
    print(json.dumps({**results, **notes, "graphs": [watched, unwatched]}))

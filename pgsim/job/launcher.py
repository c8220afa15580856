"""The launcher behind `pgsim run -n`: torchrun's behaviour, with one import of torch.

python -u launcher.py WORLD_SIZE HOSTS RESTARTS SCRIPT ARGS...
"""

import gc
import importlib
import math
import os
import re
import signal
import socket
import sys
import time
import types
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader

# What torchrun gives a rank between SIGTERM and SIGKILL.
GRACE_SECONDS = 30
FAILED = 1
ENDING_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def shared_environment(world_size: int, hosts: int, restarts: int) -> dict[str, str]:
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if world_size > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    return {
        **{name: os.environ.get(name, value) for name, value in defaults.items()},
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(world_size)),
        "LOCAL_WORLD_SIZE": str(math.ceil(world_size / hosts)),
        "GROUP_WORLD_SIZE": str(hosts),
        "PGSIM_LAUNCHER_SERVES_ALL_HOSTS": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_MAX_RESTARTS": str(restarts),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }


def rank_environment(rank: int, world_size: int, hosts: int) -> dict[str, str]:
    from pgsim.rank.placement import host_of

    host = host_of(rank, world_size, hosts)
    local = [other for other in range(world_size) if host_of(other, world_size, hosts) == host]
    return {
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(rank)),
        "LOCAL_RANK": str(local.index(rank)),
        "LOCAL_WORLD_SIZE": str(len(local)),
        "GROUP_RANK": str(host),
    }


def become_rank(environment: dict[str, str]) -> None:
    import torch

    from pgsim._boot.sitecustomize import announce_launch
    from pgsim.rank.job import JobMember

    os.setsid()
    os.environ.update(environment)
    os.environ.pop("PGSIM_LAUNCHED", None)
    announce_launch()
    assert JobMember.current is not None
    JobMember.current.expect_launched_rank()
    # Separate processes would have drawn separate seeds.
    torch.default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()


def run_as_main(argv: list[str]) -> int:
    """Returns the exit status."""
    sys.argv = argv
    path = os.path.abspath(argv[0])
    loader = SourceFileLoader("__main__", path)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__dict__.update(__file__=path, __loader__=loader, __builtins__=sys.modules["builtins"])
    try:
        exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), main.__dict__)
    except Exception as error:
        # The traceback starts in the script, as it would without a launcher.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.last_value = error
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    return 0


def supervise(ranks: set[int]) -> int:
    """Ends the others at the first failure. Returns the exit status."""
    status, deadline = 0, float("inf")

    def end_all(number: int, reason: int) -> None:
        nonlocal status, deadline
        status, deadline = max(status, reason), min(deadline, time.monotonic() + GRACE_SECONDS)
        for pid in ranks:
            os.kill(pid, number)

    while ranks:
        received = signal.sigtimedwait({signal.SIGCHLD, *ENDING_SIGNALS}, 1)
        if received is not None and received.si_signo != signal.SIGCHLD:
            end_all(received.si_signo, 128 + received.si_signo)
        ended = dict(os.waitpid(pid, os.WNOHANG) for pid in ranks)
        ranks -= ended.keys()
        if any(ended.values()) and not status:
            end_all(signal.SIGTERM, FAILED)
        if time.monotonic() > deadline:
            end_all(signal.SIGKILL, FAILED)
    return status


def trains(script: str) -> bool:
    with open(script, "rb") as source:
        return bool(re.search(rb"optim|Parallel|fsdp|compile", source.read()))


def run_attempt(world_size: int, hosts: int, argv: list[str], signal_mask: Iterable[int]) -> int:
    import torch.distributed

    from pgsim.job.fast_exit import exit_quickly_if_safe

    listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    os.environ["MASTER_PORT"] = str(port := listener.getsockname()[1])
    ranks = set()
    for rank in range(world_size):
        if (pid := os.fork()) == 0:
            listener.close()
            become_rank(rank_environment(rank, world_size, hosts))
            signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
            status = run_as_main(argv)
            exit_quickly_if_safe(status)
            gc.unfreeze()  # Or else nanobind would report the frozen objects as leaks.
            sys.exit(status)
        ranks.add(pid)

    # As under torchrun, the store is the launcher's, and so outlives any rank.
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    status = supervise(ranks)
    del store
    return status


def main() -> None:
    (world_size, hosts, restarts), argv = map(int, sys.argv[1:4]), sys.argv[4:]
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = os.path.dirname(os.path.realpath(argv[0]))
    os.environ.update(shared_environment(world_size, hosts, restarts))
    # Blocked before any thread exists, so that all of them leave the signals to sigtimedwait.
    unblocked = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *ENDING_SIGNALS})
    gc.disable()
    importlib.import_module("torch.distributed")
    if world_size > 2 or trains(argv[0]):
        importlib.import_module("torch._dynamo")  # The first optimizer would, on every rank.
    # A collection in a rank would otherwise write to, and so copy, every object so far.
    gc.freeze()
    gc.enable()
    for restart in range(restarts + 1):
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(restart)
        if (status := run_attempt(world_size, hosts, argv, unblocked)) != FAILED:
            break
    os._exit(status)


if __name__ == "__main__":
    main()

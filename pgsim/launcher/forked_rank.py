"""Makes a forked process into what torchrun would have started."""

import math
import multiprocessing
import os
import random
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from pgsim.launcher import fast_exit
from pgsim.launcher.agents import ENDING_SIGNALS
from pgsim.launcher.program import Program
from pgsim.rank.placement import host_of
from pgsim.rank.recording.witness import announce_launch
from pgsim.record.job_file import JobFile
from pgsim.record.log import own_run

# Ranks that each import torch never start together, or in a fixed order.
LONGEST_DELAY_SECONDS = 0.1

_padding: list[bytes] = []


@dataclass(frozen=True)
class Launch:
    job: JobFile
    program: Program
    before_program: "Callable[[Attempt, int], None]" = lambda attempt, rank: None

    @property
    def world_size(self) -> int:
        return int(self.job.options["world_size"])

    @property
    def hosts(self) -> int:
        return int(self.job.options["hosts"])

    @property
    def restarts(self) -> int:
        """None are left to the launcher if requeue.py runs it."""
        return 0 if "PGSIM_REQUEUES" in os.environ else int(self.job.options["restarts"])

    def ranks_on(self, host: int) -> list[int]:
        size = self.world_size
        return [rank for rank in range(size) if host_of(rank, size, self.hosts) == host]

    def shared_environment(self) -> dict[str, str]:
        defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
        if self.world_size > 1:
            defaults["OMP_NUM_THREADS"] = "1"
        return {
            **{name: os.environ.get(name, value) for name, value in defaults.items()},
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(self.world_size)),
            "LOCAL_WORLD_SIZE": str(math.ceil(self.world_size / self.hosts)),
            "GROUP_WORLD_SIZE": str(self.hosts),
            "PGSIM_LAUNCHER_SERVES_ALL_HOSTS": "1",
            "ROLE_NAME": "default",
            "MASTER_ADDR": "127.0.0.1",
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_MAX_RESTARTS": str(self.restarts),
            "TORCHELASTIC_SIGNALS_TO_HANDLE": ",".join(number.name for number in ENDING_SIGNALS),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
        }


@dataclass(frozen=True)
class Attempt:
    restart: int
    store_port: int
    signal_mask: set[int]
    """As it was when the launcher started."""


def run_rank(launch: Launch, attempt: Attempt, rank: int) -> NoReturn:
    from pgsim.rank.member import JobMember

    os.setsid()
    os.environ.update(_environment_of(launch, attempt, rank))
    os.environ.pop("PGSIM_LAUNCHED", None)
    announce_launch()
    assert JobMember.current is not None
    JobMember.current.expect_launched_rank()
    _draw_what_a_new_process_would()
    signal.pthread_sigmask(signal.SIG_SETMASK, attempt.signal_mask)
    if launch.world_size > 1:
        draw = random.Random(f"{launch.job.seed}/{attempt.restart}/{rank}")
        time.sleep(draw.uniform(0, LONGEST_DELAY_SECONDS))
    launch.before_program(attempt, rank)
    fast_exit.run_and_exit(launch.program.run, launch.world_size)


def _environment_of(launch: Launch, attempt: Attempt, rank: int) -> dict[str, str]:
    host = host_of(rank, launch.world_size, launch.hosts)
    local = launch.ranks_on(host)
    return {
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(rank)),
        "LOCAL_RANK": str(local.index(rank)),
        "LOCAL_WORLD_SIZE": str(len(local)),
        "GROUP_RANK": str(host),
        "MASTER_PORT": str(attempt.store_port),
        "TORCHELASTIC_RESTART_COUNT": str(attempt.restart),
        "TORCHELASTIC_ERROR_FILE": str(own_run().error_file_of(rank, attempt.restart + 1)),
    }


def _draw_what_a_new_process_would() -> None:
    """Python itself seeds `random` again after a fork."""
    import torch

    torch.default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    multiprocessing.current_process().authkey = os.urandom(32)
    # Sets order objects by their addresses. Leaving random holes in each of the allocator's sizes
    # scatters the script's objects, so that even the ranks of one parent disagree.
    for size in range(2, 512, 16):
        _padding.extend(random.sample([bytes(size) for _ in range(64)], 32))

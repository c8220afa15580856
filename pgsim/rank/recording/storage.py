"""Has the preloaded library follow what a rank, and each process under it, does to files."""

import ctypes
import enum
import os
import secrets
import site
import sys
from collections.abc import Iterator

from pgsim.base.paths import PACKAGE_FOLDER
from pgsim.faults.keys import FILE_CALLS, FILE_OPS
from pgsim.rank.simulation import Simulation
from pgsim.record.job_file import JobFile
from pgsim.record.log import own_run

# These keep the log of a job that runs without end bounded.
_EVENTS_OF_ALL_RANKS = 20_000
_LEAST_EVENTS_OF_A_RANK = 100
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/lib/", "/usr/lib/", "/usr/share/", "/memfd:")
_SHARED_MEMORY = ("/dev/shm/torch_", "/dev/shm/sem.", "/dev/shm/pym-", "/dev/shm/psm_")


class _Level(enum.IntEnum):
    """As in csrc/preload/files/watch.h."""

    NAMES = 1
    CONTENTS = 2
    OLD_NAMES = 3


class StorageWatch:
    def __init__(self, simulation: Simulation, job: JobFile) -> None:
        self._simulation, self._job = simulation, job
        losses = {fault["lose"] for fault in job.faults if "lose" in fault}
        self._level = _Level.NAMES
        if losses:
            self._level = _Level.CONTENTS if losses == {"data"} else _Level.OLD_NAMES
        named = [fault["io"] for fault in job.faults if fault["trigger"] == "file"]
        asks_all = None in named or FILE_CALLS in (job.survey or ())
        self._asked = sum(1 << bit for bit, op in enumerate(FILE_OPS) if asks_all or op in named)
        self._answers = bool(self._asked) or any(fault["in_worker"] for fault in job.faults)
        self._token = 0
        self._watched: tuple[int, int] | None = None

    def follow(self, host: int, world_size: int) -> None:
        """For a process that is a rank, or is about to be."""
        if self._watched == (os.getpid(), host):
            return
        core, extension = self._simulation.core, self._simulation.extension
        if not hasattr(preloaded := ctypes.CDLL(None), "pgsim_watch_files"):
            if self._asked or self._level > _Level.NAMES:
                extension.log_error(
                    "a rank's calls on files cannot be seen, as its LD_PRELOAD was replaced. Fix: "
                    "have the launch script add to that variable"
                )
            return
        if self._answers and (self._watched is None or self._watched[0] != os.getpid()):
            self._token = secrets.randbits(63)
            if not core.pgsim_answer_children(ctypes.c_ulonglong(self._token)) & 0xFF:
                extension.log_error("a rank could not listen for the processes under it")
        self._watched = os.getpid(), host
        numbers = (
            *(int(self._level), os.getpid(), host, self._asked, self._token),
            own_run().job_file.stat().st_mtime_ns,
            max(_EVENTS_OF_ALL_RANKS // world_size, _LEAST_EVENTS_OF_A_RANK),
            int(self._job.options["full_size"]),
        )
        settings = "\n".join([" ".join(map(str, numbers)), *self._folder_lines()])
        os.environ["PGSIM_FILES"] = settings
        preloaded.pgsim_watch_files(os.fsencode(settings), core.pgsim_answer_file_call)

    def _folder_lines(self) -> Iterator[str]:
        run = own_run()
        others: list[object] = [
            *(run.job, run.dumps, PACKAGE_FOLDER, *self._job.libraries),
            *(os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages()),
            *(entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))),
            *filter(None, [sys.pycache_prefix]),
        ]
        yield from (f"+{os.path.join(folder, '')}" for folder in self._job.storage_in(run))
        yield from (f"-{os.path.join(os.path.realpath(str(folder)), '')}" for folder in others)
        yield from (f"-{start}" for start in (*_SYSTEM, *_SHARED_MEMORY))

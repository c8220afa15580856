"""Gives each `-n` job a warm server whose imports are those that the job would make itself."""

import contextlib
import os
import pickle
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

from pgsim.base import values
from pgsim.base.process_tree import ProcessTree, owns_terminal
from pgsim.job.request import Request
from pgsim.job.server import Server
from pgsim.record.folder import RunFolder
from pgsim.record.orders import DYNAMO, VARYING, Import, Order, needs_dynamo, take_import_log
from pgsim.record.spawned import SpawnedCall

# Libraries with fewer modules than this are not worth a server of their own.
_HEAVY_MODULES = 100
_INHERITED = (b"Umask", b"Uid", b"Gid", b"Groups", b"SigBlk", b"SigIgn", b"Cpus_allowed")

_in_use: ContextVar["Servers | None"] = ContextVar("servers", default=None)


@contextlib.contextmanager
def start_job(
    request: Request, folder: RunFolder, environment: Mapping[str, str], stdout: int, stderr: int
) -> Iterator[ProcessTree | Server]:
    """Leaving the `with` block ends whatever of the job still runs."""
    servers = _in_use.get()
    if servers is not None and servers.takes(request):
        with servers.running(request, folder, environment, stdout, stderr) as server:
            yield server
    else:
        command = request.launch_command(folder.scratch)
        with ProcessTree(command, environment, (None, stdout, stderr), cwd=request.cwd) as tree:
            yield tree


class Servers:
    """They end with `close`, or with this process."""

    def __init__(self, *, most_idle: int, repeats_one_job: bool = False) -> None:
        """Otherwise only the tests of one module are taken to begin with the same imports."""
        self.learned: dict[Hashable, list[Import]] = {}
        """By program, the libraries that its first run imported."""
        self._most_idle, self._repeats_one_job = most_idle, repeats_one_job
        self._owner = os.getpid()
        self._lock = threading.Lock()
        self._idle: list[Server] = []
        self._refused: set[Hashable] = set()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """By the jobs that this thread starts in the block."""
        token = _in_use.set(self)
        try:
            yield
        finally:
            _in_use.reset(token)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def takes(self, request: Request) -> bool:
        switch = request.environment.get("PGSIM_WARM") or "1"
        return (
            values.parse_option("PGSIM_WARM", switch, values.one_of(("0", "1"))) == "1"
            and os.getpid() == self._owner
            # A scheduler's notice would go to the server's own processes too.
            and request.has_lasting_launcher
            # A real driver does not survive a fork.
            and not request.options.hardware
            # This run is itself part of a job.
            and not request.environment.keys() & {"PGSIM_JOB", "RANK"}
            # A debugger in the job could not read it from a server's process group.
            and not owns_terminal()
            # Such a time counts the imports.
            and not any(isinstance(fault.value("after"), float) for fault in request.plan.faults)
            and self._program_of(request) not in self._refused
        )

    @contextlib.contextmanager
    def running(
        self,
        request: Request,
        folder: RunFolder,
        environment: Mapping[str, str],
        stdout: int,
        stderr: int,
    ) -> Iterator[Server]:
        program = self._program_of(request)
        learned = self.learned.get(program)
        order = Order(
            request.launch_command(folder.scratch),
            {name: text for name, text in environment.items() if name in VARYING},
            [*_usual_imports(request), *(learned or [])],
            logs_imports=learned is None and (self._repeats_one_job or bool(_tests_of(request))),
        )
        shared = _without_varying(environment)
        key = _key_of(request, shared)
        idle = self._take_idle(key, order.imports)
        server = idle or Server(key, shared, request.cwd)
        try:
            if not server.join(order) and idle:
                server = Server(key, shared, request.cwd)
                idle.close()
                server.join(order)
            server.start(order, stdout, stderr)
            yield server
        finally:
            self._put_back(server)
            if order.logs_imports:
                self._learn(program, folder, request.options.world_size or 0)
        if server.has_refused and learned:
            self.learned[program] = []
        elif server.has_refused:
            self._refused.add(program)

    def _program_of(self, request: Request) -> Hashable:
        if self._repeats_one_job:
            return None
        variables = frozenset(_without_varying(request.environment).items())
        return (*request.command, request.cwd, variables, *_tests_of(request))

    def _take_idle(self, key: Hashable, imports: list[Import]) -> Server | None:
        """One that has made only the first of the imports goes on to make the rest."""
        with self._lock:
            fit = [s for s in self._idle if s.key == key and s.imports == imports[: len(s.imports)]]
            if best := max(fit, key=lambda server: len(server.imports), default=None):
                self._idle.remove(best)
            return best

    def _put_back(self, server: Server) -> None:
        if not server.leave_job():
            server.close()
            return
        with self._lock:
            self._idle.append(server)
            if len(self._idle) > self._most_idle:
                # The one that has been idle longest, but first any that no second job has wanted.
                unwanted = min(self._idle[:-1], key=lambda other: other.jobs > 1)
                self._idle.remove(unwanted)
                unwanted.close()

    def _learn(self, program: Hashable, folder: RunFolder, world_size: int) -> None:
        """Keeps the imports up to the first in which the ranks differ."""
        imports, modules = [], 0
        for steps in zip(*[take_import_log(folder, r) for r in range(world_size)], strict=False):
            if len({step for step, _ in steps}) > 1:
                break
            imports.append(steps[0][0])
            modules += steps[0][1]
        self.learned[program] = imports if modules >= _HEAVY_MODULES else []


def _without_varying(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in environment.items() if name not in VARYING}


def _tests_of(request: Request) -> list[str]:
    """The files of the test modules that each rank imports first."""
    call = request.spawned_call
    return [] if call is None else list(SpawnedCall(*pickle.loads(call)).test_files.values())


def _usual_imports(request: Request) -> list[Import]:
    script = None if request.command[0] == "-m" else request.cwd / request.command[0]
    modules = [DYNAMO] if needs_dynamo(script, request.options.world_size or 0) else []
    if _tests_of(request):
        modules += ["cloudpickle", "pytest"]
    return [Import(module) for module in modules]


def _key_of(request: Request, environment: Mapping[str, str]) -> Hashable:
    """All that a server has fixed by the time it has imported torch."""
    status = Path("/proc/thread-self/status").read_bytes().splitlines()
    place = request.cwd.stat()
    return (
        request.options.device,
        frozenset(environment.items()),
        # It decides the default of OMP_NUM_THREADS.
        request.options.world_size == 1,
        # The hooks in the launcher's store cannot be taken out again.
        frozenset(fault.kind.breaks for fault in request.plan.faults) & {"store", "link"},
        (request.cwd, place.st_dev, place.st_ino),
        *(line for line in status if line.startswith(_INHERITED)),
        Path("/proc/self/limits").read_bytes(),
        os.getpriority(os.PRIO_PROCESS, 0),
    )

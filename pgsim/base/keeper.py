"""Runs one command and sees to it that none of its descendants outlives it, or the supervisor.

A process cannot clean up after its own SIGKILL, so the supervisor leaves that to this one. It is a
child subreaper, so every orphan of the job becomes its child. It signals only its own children,
whose ids cannot be reused before it has reaped them.

    python -I -S keeper.py SOCKET PROCESS_GROUP SCRATCH COMMAND...

Each byte from the socket is a signal to pass to the command, and its closing ends the job. The
command's return code goes back on it. SCRATCH, unless empty, is removed if the job is cut short.
A zero byte instead begins a request to join a job, and another is the answer.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import socket
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 1.0
COMMAND_NOT_RUNNABLE = 126


def children() -> list[int]:
    found = []
    for entry in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(entry))
    return found


class Keeper:
    def __init__(self, supervisor: socket.socket) -> None:
        self.supervisor = supervisor
        self.command = 0
        self.return_code: int | None = None
        self.wakeups, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Whoever sends these means the job, and the job must not lose its keeper.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda received, _: self.pass_on(received))

    def start(self, command: list[str], process_group: int) -> None:
        try:
            self.command = os.posix_spawnp(
                command[0],
                command,
                os.environ,
                setpgroup=process_group,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except OSError as error:
            print(f"pgsim: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
            self.return_code = COMMAND_NOT_RUNNABLE

    def pass_on(self, number: int) -> None:
        if self.command > 0 and self.return_code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.command, number)

    def reap(self) -> bool:
        """Returns whether any child is left."""
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeups, 4096)
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.command and self.return_code is None:
                    self.return_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def wait_for_command(self) -> bool:
        """Returns False if the supervisor hung up first."""
        while self.reap() and self.return_code is None:
            requests = self.supervisor.fileno()
            if requests in select.select([requests, self.wakeups], [], [])[0]:
                if not (request := self.supervisor.recv(1)):
                    return False
                if request[0]:
                    self.pass_on(request[0])
                else:
                    self.join_job()
        return True

    def join_job(self) -> None:
        """The preloaded library then logs this process's signals and waits there."""
        folder, clock = self.supervisor.recv(1 << 16).split(b"\0")
        ctypes.CDLL(None).pgsim_attach(folder, clock or None)
        self.supervisor.send(b"\0")

    def end_everything(self) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        warned: set[int] = set()
        while self.reap():
            for child in children():
                with contextlib.suppress(PermissionError):
                    if time.monotonic() > deadline:
                        os.kill(child, signal.SIGKILL)
                    elif child not in warned:
                        os.kill(child, signal.SIGTERM)
                warned.add(child)
            select.select([self.wakeups], [], [], 0.02)


def main() -> None:
    descriptor, process_group, scratch, *command = sys.argv[1:]
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        sys.exit("pgsim: this kernel has no child subreapers")
    # Out of reach of a signal to the supervisor's whole group.
    os.setpgid(0, 0)
    supervisor = socket.socket(fileno=int(descriptor))
    supervisor.set_inheritable(False)
    keeper = Keeper(supervisor)
    finished = False
    try:
        keeper.start(command, int(process_group))
        finished = keeper.wait_for_command()
    finally:
        keeper.end_everything()
    try:
        supervisor.sendall(str(keeper.return_code).encode())
    except OSError:
        finished = False
    if scratch and not finished:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()

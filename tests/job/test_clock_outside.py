"""Jobs that wait or poll for something outside. The test's own process plays the outsider."""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
import threading
import time

import pytest

# Long enough for a clock that wrongly skips to have done so.
PAUSE_SECONDS = 0.3

WAITS = """
import contextlib, ctypes, fcntl, os, select, socket, struct, sys, threading
libc = ctypes.CDLL(None)
(timer := threading.Timer(10**4, os._exit, [7])).start()
outsider = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
def ask(kind, port=0): outsider.sendall(f"{kind} {port}\\n".encode())

ask("tcp"); outsider.recv(1)
(client := socket.socket(socket.AF_UNIX)).connect("unix")
ask("unix"); client.recv(1)
ask("lock"); fcntl.flock(open("lock"), fcntl.LOCK_EX)
ask("open"); fifo = os.open("fifo", os.O_RDONLY)
ask("write"); select.select([fifo], [], [], 500)
listener = socket.create_server(("127.0.0.1", 0))
ask("connect", listener.getsockname()[1]); listener.accept()
listener.settimeout(500)
ask("connect", listener.getsockname()[1]); listener.accept()
(udp := socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 0))
ask("udp", udp.getsockname()[1]); udp.recv(1)
libc.inotify_add_watch(watch := libc.inotify_init(), b"watched", 0x100)
ask("create"); os.read(watch, 999)
ask("end"); select.select([os.pidfd_open(int(sys.argv[2]))], [], [], 500)

# pgsim cannot move the limits of these two.
near, far = socket.socketpair()
near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 300_000))
with contextlib.suppress(BlockingIOError):
    os.readv(near.fileno(), [bytearray(1)])
semaphores = libc.semget(0, 1, 0o600)
libc.semtimedop(semaphores, struct.pack("Hhh", 0, -1, 0), 1, struct.pack("ll", 0, 3 * 10**8))
libc.semctl(semaphores, 0, 0)
timer.cancel()
"""


def test_no_wait_on_something_outside_the_job_is_skipped(run_job, script, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "watched").mkdir()
    with contextlib.ExitStack() as stack:
        keep = stack.enter_context
        server, unix = (
            keep(socket.create_server(("127.0.0.1", 0))),
            keep(socket.socket(socket.AF_UNIX)),
        )
        unix.bind(f"/proc/self/fd/{(folder := os.open(tmp_path, os.O_RDONLY))}/unix")
        os.close(folder)
        unix.listen()
        fcntl.flock(lock := keep((tmp_path / "lock").open("w")), fcntl.LOCK_EX)
        stranger = keep(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        fifos = []

        def answer_late():
            job = keep(server.accept()[0])
            answers = {
                "tcp": lambda _: job.send(b"x"),
                "unix": lambda _: unix.accept()[0].close(),
                "lock": lambda _: fcntl.flock(lock, fcntl.LOCK_UN),
                "open": lambda _: fifos.append(keep((tmp_path / "fifo").open("wb", 0))),
                "write": lambda _: fifos[0].write(b"x"),
                "connect": lambda address: socket.create_connection(address).close(),
                "udp": lambda address: keep(socket.socket(type=socket.SOCK_DGRAM)).sendto(
                    b"x", address
                ),
                "create": lambda _: (tmp_path / "watched" / "new").touch(),
                "end": lambda _: stranger.stdin.close(),
            }
            for kind, port in map(str.split, keep(job.makefile())):
                time.sleep(PAUSE_SECONDS)
                answers[kind](("127.0.0.1", int(port)))

        (outsider := threading.Thread(target=answer_late, daemon=True)).start()
        port = server.getsockname()[1]
        run = run_job(sys.executable, script(WAITS), str(port), str(stranger.pid), cwd=tmp_path)
        outsider.join()
    assert (run.exit_code, run.simulated_seconds) == (0, run.real_seconds), run.output


def test_polling_an_outside_server_gets_real_time_and_the_user_is_told_at_once(script, tmp_path):
    job = script("""
        import socket, sys, time
        while socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))):
            time.sleep(0.5)
    """)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        command = [sys.executable, job, str(server.getsockname()[1])]
        with subprocess.Popen(
            [sys.executable, "-m", "pgsim", "run", "--deadline", "100s", "--", *command],
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
        ) as pgsim:
            live = pgsim.stderr.readline()
            server.listen()
            summary = pgsim.stderr.read()
    assert live.startswith("pgsim: time stays real while the main thread of process "), live
    assert "waits for its next try at a server that is not the job's" in live
    assert pgsim.returncode == 0 and live.removeprefix("pgsim: ") in summary


@pytest.mark.parametrize(
    ("source", "doubt"),
    [
        ("any(os.path.exists('ready') or time.sleep(1) for _ in range(30))", "polled for ready"),
        ("sys.exit(not any(os.getppid() < 0 or time.sleep(1) for _ in range(30)))", "polled."),
        ("signal.alarm(30); signal.pause()", "waited for a signal"),
        ("[time.sleep(1) for _ in range(30)]", None),
        ("time.sleep(30); sys.exit(1)", None),
        (
            "threading.Timer(20, os.mkdir, ['ready']).start()\n"
            "while not os.path.exists('ready'): time.sleep(1)",
            None,
        ),
        ("signal.alarm(30); multiprocessing.connection.Listener().accept()", None),
    ],
)
def test_the_report_points_to_the_real_clock_only_in_doubt(run_job, tmp_path, source, doubt):
    imports = "import multiprocessing.connection, os, signal, sys, threading, time"
    source = f"{imports}\nsignal.signal(signal.SIGALRM, lambda *_: sys.exit(1))\n{source}"
    run = run_job(sys.executable, "-c", source, cwd=tmp_path)
    assert run.simulated_seconds >= 20, run.output
    if doubt:
        (note,) = run.notes
        assert doubt in note and note.endswith("use --clock real")
    else:
        assert not run.notes


@pytest.mark.slow
def test_a_server_in_the_background_holds_the_clock_only_for_a_while(run_job, script):
    job = script("""
        import socket, threading
        (udp := socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 0))
        threading.Thread(target=udp.recv, args=[1], daemon=True).start()
        threading.Event().wait()
    """)
    run = run_job(sys.executable, job)
    held, doubt = run.notes
    assert run.outcome == "hung" and held.startswith("time stays real for up to 10 s while thread")
    assert "waited for a UDP socket" in doubt and doubt.endswith("use --clock real")

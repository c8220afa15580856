"""Jobs on a Ray cluster of their own."""

import sys

import pytest
from conftest import EXAMPLES

# As Ray's daemons do, it serves a port, sets a timer every 10 ms and lets the kernel reap.
DAEMON = """
    import ctypes, os, select, signal, socket, subprocess, sys, time
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGCHLD, ctypes.c_void_p(signal.SIG_IGN))
    server, timer = socket.create_server(("127.0.0.1", 0)), libc.timerfd_create(1, 0)
    work = "import os, time; time.sleep(60); os.kill(os.getpid(), 9)"
    place = {**os.environ, "RANK": "0", "WORLD_SIZE": "1"}
    worker = os.posix_spawn(sys.executable, [sys.executable, "-c", work], place)
    ticks = 0
    while os.path.exists(f"/proc/{worker}"):
        libc.timerfd_settime(timer, 0, (ctypes.c_long * 4)(0, 0, 0, 10_000_000), None)
        ticks += len(select.select([server, timer], [], [])[0])
    print("ticks", ticks)
"""


def test_a_daemon_neither_holds_the_clock_nor_hides_a_death(run_job, script, tmp_path):
    (tmp_path / "ray/_private").mkdir(parents=True)
    run = run_job(sys.executable, script(DAEMON, "ray/_private/daemon.py"))
    assert [rank.signal for rank in run.ranks] == ["SIGKILL"], run.output
    assert run.simulated_seconds > max(60, run.real_seconds + 30) and not run.notes
    # Its timer fires at each leap, and no leap waits for it.
    assert 100 < int(run.output.split()[-1]) < 5000


def test_a_connection_that_the_jobs_own_server_closed_long_ago_is_inside(run_job, script):
    job = script("""
        import select, socket, time
        server = socket.create_server(("127.0.0.1", 0))
        client, served = socket.create_connection(server.getsockname()), server.accept()[0]
        served.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
        served.close()
        forgotten = time.monotonic() + 1.5
        while time.monotonic() < forgotten:
            pass
        (loop := select.epoll()).register(client, select.EPOLLIN | select.EPOLLET)
        while loop.poll(30):
            pass
    """)
    run = run_job(sys.executable, job)
    assert (run.exit_code, run.notes) == (0, []) and run.simulated_seconds > run.real_seconds + 20


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [("kill", "signal"), ("raise", "exception"), ("stall phase=forward", "absent")],
)
def test_ray_train_recovers_and_the_diagnosis_names_the_cause(run_job, fault, cause):
    recipe = EXAMPLES / "stacks" / "ray_train.py"
    run = run_job(sys.executable, recipe, "{PGSIM_SCRATCH}", faults=f"{fault} rank=1 step=3")
    assert (run.exit_code, run.diagnosis.cause, run.diagnosis.culprits) == (0, cause, [1])
    assert [rank.exit_code for rank in run.ranks if rank.attempt == 2] == [0, 0]
    assert {finding.attempt for finding in run.diagnosis.findings} == {1}
    if cause != "signal":
        assert "ray_train.py:" in run.diagnosis.summary
    if cause == "absent":
        assert "in train at ray_train.py:" in run.diagnosis.summary
        assert run.simulated_seconds - run.real_seconds > 300

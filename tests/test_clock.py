"""The skipping clock and the verdict `hung`. No test here measures real time: a wait that was not
skipped would run into the test's own timeout."""

import fcntl
import json
import os
import re
import socket
import sys
import threading

import pytest
from conftest import signals, weights

from pgsim.job.state import read_events

WAITS = """
import asyncio, ctypes, os, queue, select, selectors, signal, socket, struct, subprocess, sys
import threading, time
libc = ctypes.CDLL(None)
libc.time.restype = ctypes.c_long

def receive(seconds):
    near, far = socket.socketpair()
    (server := socket.socket(socket.AF_UNIX)).bind("")
    server.listen()
    for end in (near, server):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds // 4, 0))
    for call in (near.recv, near.recvfrom, near.recvmsg, lambda _: server.accept()):
        try:
            call(1)
        except BlockingIOError:
            pass

def timer_file(seconds):
    file = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    setting = struct.pack("4l", 0, 0, int(time.monotonic()) + seconds + 1, 0)
    libc.timerfd_settime(file, 1, setting, None)
    os.read(file, 8)

def with_signals_blocked(seconds):
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(seconds)

waits = [
    time.sleep,
    threading.Event().wait,
    lambda seconds: select.select([os.pipe()[0]], [], [], seconds),
    lambda seconds: select.poll().poll(seconds * 1000),
    lambda seconds: select.epoll().poll(seconds),
    lambda seconds: asyncio.run(asyncio.sleep(seconds)),
    lambda seconds: signal.sigtimedwait([signal.SIGUSR2], seconds),
    lambda seconds: subprocess.run(["sleep", str(seconds)]),
    lambda seconds: [time.sleep(0.25) for _ in range(4 * seconds)],
    libc.sleep,
    receive,
    timer_file,
    with_signals_blocked,
]
began, began_on_wall = time.monotonic(), libc.time(None)

def report(name, planned):
    os.write(1, f"ended {name} {planned} {time.monotonic() - began}\\n".encode())

def run(index, seconds):
    waits[index](seconds)
    report(index, seconds)

order = sorted(range(len(waits)), key=lambda index: (index + 5) * 5 % 13)
threads = [threading.Thread(target=run, args=(i, 100 + 40 * order.index(i))) for i in order]
for thread in threads:
    thread.start()
signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
signal.alarm(320)
try:
    time.sleep(10**6)
except ZeroDivisionError:
    report("alarm", 320)
for thread in threads:
    thread.join()
print("wall", libc.time(None) - began_on_wall, time.time() - began_on_wall)
"""


def test_every_kind_of_wait_ends_in_order_and_on_time(run_job, script):
    run = run_job(sys.executable, script(WAITS))
    ends = [(int(a), float(b)) for a, b in re.findall(r"ended \w+ (\d+) (.*)", run.output)]
    assert len(ends) == 14 and ends == sorted(ends), run.output
    assert all(planned <= actual < planned + 15 for planned, actual in ends), run.output
    assert all(579 <= float(wall) < 610 for wall in run.output.split("wall ")[1].split())
    assert 580 <= run.simulated_seconds < 620


@pytest.mark.parametrize(
    "work", ["sum(range(30_000_000))", "os.system('head -c 300M /dev/zero|cksum')"]
)
def test_nothing_is_skipped_while_something_can_run(run_job, script, work):
    job = script(f"""
        import os, threading
        timer = threading.Timer(100, os._exit, [7])
        timer.start()
        {work}
        timer.cancel()
    """)
    assert run_job(sys.executable, job).exit_code == 0


@pytest.mark.parametrize("kind", ["tcp", "unix", "fifo", "lock"])
def test_a_wait_on_something_outside_the_job_is_not_skipped(run_job, script, tmp_path, kind):
    job = script("""
        import fcntl, os, select, socket, sys, threading
        kind, port = sys.argv[1:]
        timer = threading.Timer(100, os._exit, [7])
        timer.start()
        if kind == "lock":
            fcntl.flock(open("lock"), fcntl.LOCK_EX)
        elif kind == "fifo":
            select.select([os.open("fifo", os.O_RDONLY)], [], [], 50)[0] or os._exit(8)
        elif kind == "tcp":
            socket.create_connection(("127.0.0.1", int(port)), 50).recv(1)
        else:
            (client := socket.socket(socket.AF_UNIX)).connect("unix")
            client.recv(1)
        timer.cancel()
    """)
    os.mkfifo(tmp_path / "fifo")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
        open(tmp_path / "lock", "w") as lock,
        open(tmp_path / "fifo", "r+b", buffering=0) as fifo,
    ):
        unix.bind(f"/proc/self/fd/{(folder := os.open(tmp_path, os.O_RDONLY))}/unix")
        os.close(folder)
        unix.listen()
        fcntl.flock(lock, fcntl.LOCK_EX)

        def answer_late():
            peer = {"tcp": tcp, "unix": unix}[kind].accept()[0] if kind in ("tcp", "unix") else None
            threading.Event().wait(2)
            peer.close() if peer else (fifo.write(b"x"), fcntl.flock(lock, fcntl.LOCK_UN))

        threading.Thread(target=answer_late, daemon=True).start()
        run = run_job(sys.executable, job, kind, str(tcp.getsockname()[1]), cwd=tmp_path)
    assert run.exit_code == 0, run.output


def test_the_real_clock_skips_nothing_but_keeps_the_deadline(run_job):
    run = run_job("sleep", "200", clock="real", deadline=0.5)
    assert (run.outcome, run.exit_code) == ("hung", 124)
    assert run.simulated_seconds == run.real_seconds


def test_the_stock_timeout_fires_on_time(train):
    run = train("hang rank=1 step=3", env={"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "15000"})
    assert re.search(r"Timeout\(ms\)=600000\) ran for 60\d{4} milliseconds", run.output), run.output
    assert "SIGABRT" in signals(run).values() and 660 <= run.simulated_seconds < 780


def test_a_stall_inside_the_timeout_trips_no_watchdog_or_monitor(train, clean_weights):
    stalls = [f"stall rank={step % 2} step={step} for=580s" for step in (2, 3)]
    run = train(*stalls, env={"TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC": "20"})
    assert (run.exit_code, weights(run)) == (0, clean_weights), run.output
    assert "Watchdog" not in run.output and run.simulated_seconds > 1160


def test_gloos_barrier_and_the_store_meet_their_own_timeouts(run_job, script):
    job = script("""
        import os, time, torch.distributed as dist
        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            time.sleep(10**6)
        store = dist.distributed_c10d._get_default_store()
        for wait in (dist.barrier, lambda: store.get("nothing")):
            began = time.time()
            try:
                wait()
            except RuntimeError:
                print("waited", round((time.time() - began) / 60), "minutes")
        os._exit(1)
    """)
    run = run_job(job, world_size=2)
    assert re.findall(r"waited (\d+)", run.output) == ["30", "30"], run.output


def test_a_hung_job_gets_each_ranks_stack_and_timer(cli, script, tmp_path):
    job = script("""
        import os, threading, time, torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        dist.init_process_group("nccl")
        dist.all_reduce(x := torch.ones(1, device="cuda"))
        def in_flight(): dist.all_reduce(x); x.item()
        def asleep(): time.sleep(10**4)
        def for_ever(): threading.Event().wait()
        [in_flight, asleep, for_ever][rank]()
    """)
    result = cli("run", "--deadline", "5m", "--out", "run", "-n", 3, job)
    assert result.returncode == 124, result.stderr
    assert re.search(
        r"the job hung[\s\S]*rank 0: stuck until a timer fires: the timeout of a collective"
        r"[\s\S]* in in_flight[\s\S]*rank 1: stuck until a timer fires, in 9[67]\d\d s"
        r"[\s\S]* in asleep[\s\S]*rank 2: stuck with no timer[\s\S]* in for_ever",
        result.stderr,
    ), result.stderr
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert (report["outcome"], len(report["stuck"])) == ("hung", 3)


def test_optimizer_steps_are_progress(run_job, script):
    job = script("""
        import time, torch
        optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
        for _ in range(4):
            time.sleep(200)
            optimizer.step()
    """)
    assert run_job(job, world_size=1, deadline="5m").outcome == "completed"


def test_a_stall_is_sampled_without_disturbing_the_ranks(run_job, script):
    job = script("""
        import ctypes, os, time, torch, torch.distributed as dist
        def loading(): assert ctypes.CDLL(None).sleep(4) == 0
        def holding_the_gil(): assert ctypes.PyDLL(None).sleep(500) == 0
        rank = int(os.environ["RANK"])
        rank and loading()
        dist.init_process_group("gloo")
        rank and holding_the_gil()
        dist.barrier()
        try:
            print("a child:", os.waitpid(-1, os.WNOHANG))
        except ChildProcessError:
            dist.destroy_process_group()
    """)
    run = run_job(job, world_size=2)
    assert run.exit_code == 0 and "a child" not in run.output, run.output
    events = read_events(run.folder / "job" / "events.jsonl")
    texts = [e["text"] for e in events if (e["event"], e["pid"]) == ("stack", run.ranks[1].pid)]
    places = re.findall(r" in (loading|holding_the_gil)\n", "".join(texts))
    assert places == ["loading", "holding_the_gil"], texts

"""The skipping clock and the verdict `hung`. No test here measures real time: a wait that was not
skipped would run into the test's own timeout."""

import json
import os
import re
import sys

import pytest
from conftest import signals, weights

from pgsim.base.errors import PgsimError
from pgsim.cli import doctor
from pgsim.record import events
from pgsim.record.folder import RunFolder
from pgsim.record.state import read_state
from pgsim.report.stuck import describe_wait

WAITS = """
import asyncio, ctypes, os, queue, select, selectors, signal, socket, struct, subprocess, sys
import contextlib, platform, random, threading, time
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

def read_then_send(seconds):
    near, far = socket.socketpair()
    for limit in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        near.setsockopt(socket.SOL_SOCKET, limit, struct.pack("ll", seconds // 2, 0))
    with contextlib.suppress(BlockingIOError):
        os.read(near.fileno(), 1)
    with contextlib.suppress(BlockingIOError):
        while True:
            near.send(b"x")

def from_now(seconds):
    return struct.pack("2l", *divmod(time.time_ns() + seconds * 10**9, 10**9))

def raw_timer_file(seconds):
    file = libc.timerfd_create(time.CLOCK_REALTIME, 0)
    number = {"x86_64": 286, "aarch64": 86}[platform.machine()]
    libc.syscall(number, file, 1, bytes(16) + from_now(seconds), None)
    os.read(file, 8)

def join(seconds):
    libc.pthread_create(ctypes.byref(other := ctypes.c_ulong()), None, libc.pause, None)
    libc.pthread_clockjoin_np(other, None, time.CLOCK_REALTIME, from_now(seconds))

def c11(seconds):
    mutex, condition = ctypes.create_string_buffer(64), ctypes.create_string_buffer(64)
    libc.mtx_lock(mutex)
    libc.cnd_timedwait(condition, mutex, from_now(seconds // 2))
    libc.mtx_timedlock(mutex, from_now(seconds // 2))

def alarm_across_exec(seconds):
    code = f"signal.alarm({seconds}); time.sleep(50); os.execvp('sleep', ['sleep', '9999'])"
    subprocess.run([sys.executable, "-c", f"import os, signal, time; {code}"])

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
    read_then_send,
    raw_timer_file,
    join,
    c11,
    alarm_across_exec,
]
began, began_on_wall, began_in_ticks = time.monotonic(), libc.time(None), os.times().elapsed

def report(name, planned):
    os.write(1, f"ended {name} {planned} {time.monotonic() - began}\\n".encode())

def run(index, seconds):
    waits[index](seconds)
    report(index, seconds)

order = random.Random(0).sample(range(len(waits)), len(waits))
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
libc.timespec_get(c11_time := (ctypes.c_long * 2)(), 1)
walls = [now - began_on_wall for now in (libc.time(None), time.time(), c11_time[0])]
print("wall", *walls, os.times().elapsed - began_in_ticks)
"""


def test_every_kind_of_wait_ends_in_order_and_on_time(run_job, script):
    run = run_job(sys.executable, script(WAITS))
    ends = [(int(a), float(b)) for a, b in re.findall(r"ended \w+ (\d+) (.*)", run.output)]
    assert len(ends) == 19 and ends == sorted(ends), run.output
    assert all(planned <= actual < planned + 15 for planned, actual in ends), run.output
    assert all(779 <= float(wall) < 810 for wall in run.output.split("wall ")[1].split())
    assert 780 <= run.simulated_seconds < 820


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
    run = run_job(sys.executable, job)
    assert (run.exit_code, run.simulated_seconds) == (0, run.real_seconds)


def test_among_many_idle_threads_one_that_is_woken_has_its_work_and_its_timer(run_job, script):
    job = script("""
        import threading, time
        def wait_for(turn):
            turn.wait()
            began = time.monotonic()
            sum(range(1_000_000))
            time.sleep(30)
            print(time.monotonic() - began, flush=True)
        turns = [threading.Event() for _ in range(300)]
        for turn in turns:
            threading.Thread(target=wait_for, args=[turn], daemon=True).start()
        for turn in turns[::100]:
            turn.set()
            time.sleep(100)
    """)
    run = run_job(sys.executable, job)
    assert [30 <= float(seconds) < 45 for seconds in run.output.split()] == [True] * 3, run.output


def test_limits_made_of_short_waits_run_out_in_order(run_job, script):
    job = script("""
        import asyncio, contextlib, os, queue, select, threading, time
        def get(seconds):
            with contextlib.suppress(queue.Empty):
                queue.Queue().get(timeout=seconds)
        loop, pipe = asyncio.new_event_loop(), os.pipe()
        waits = [
            threading.Event().wait,
            time.sleep,
            get,
            lambda seconds: select.select(pipe[:1], [], [], seconds),
            lambda seconds: loop.run_until_complete(asyncio.sleep(seconds)),
        ]
        def count(wait):
            for _ in range(1500):
                wait(0.09)
            os.write(1, b"ran out\\n")
        time.sleep(300)  # Leaps are long by now.
        for wait in waits:
            threading.Thread(target=count, args=[wait]).start()
        for seconds, word in ((130, b"before\\n"), (70, b"after\\n")):
            time.sleep(seconds)
            os.write(1, word)
    """)
    run = run_job(sys.executable, job)
    assert run.output.splitlines() == ["before", *["ran out"] * 5, "after"]


@pytest.mark.slow
def test_an_endless_fast_poll_is_skipped_and_in_the_end_stretched(run_job):
    run = run_job(sys.executable, "-c", "import time\nwhile True: time.sleep(0.005)")
    assert run.outcome == "hung" and "has waited 100000 times with no progress" in run.notes[0]


def test_file_times_follow_the_jobs_clock(run_job, script, tmp_path):
    job = script("""
        import os, pathlib, shutil, subprocess, time
        def times(name): return (status := os.stat(name)).st_atime_ns, status.st_mtime_ns
        known = {name: times(name) for name in ("old", "ahead")}
        for number, pause in enumerate([300, 0.5, 0.5, 0.5, 1, 20]):
            time.sleep(pause)
            before = time.time()
            pathlib.Path(name := f"beat{number}").write_text("x")
            status = next(entry for entry in os.scandir() if entry.name == name).stat()
            assert before - 0.2 < status.st_mtime <= status.st_ctime <= time.time(), pause
            shutil.copy2(name, f"copy{number}")
            assert times(f"copy{number}")[1] == times(name)[1]
            known[name], known[f"copy{number}"] = times(name), times(f"copy{number}")
        for shift in (-10**6, -200, -1, 0, 50, 10**6):
            pathlib.Path(name := f"set{shift}").touch()
            known[name] = (time.time_ns() + shift * 10**9,) * 2
            os.utime(name, ns=known[name])
        time.sleep(100)
        assert known == {name: times(name) for name in known}
        by_statx = subprocess.check_output(["stat", "-c", "%Y", "beat0"])
        assert int(by_statx) == known["beat0"][1] // 10**9
        print(*known["old"], *known["ahead"])
    """)
    dates = {"old": (5, 7), "ahead": (3 * 10**18, 3 * 10**18)}
    for name, times in dates.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, ns=times)
    run = run_job(sys.executable, job, cwd=tmp_path)
    assert run.output.split() == [str(time) for times in dates.values() for time in times]


def test_the_uptime_and_the_start_of_a_process_follow_the_jobs_clock(run_job, script):
    job = script("""
        import pathlib, time, psutil
        time.sleep(300)
        before = time.time()
        child = psutil.Popen(["sleep", "100"])
        started, after = child.create_time(), time.time()
        time.sleep(50)
        assert before - 2 < started < after + 2 and child.is_running()
        before = time.clock_gettime(time.CLOCK_BOOTTIME)
        uptime = float(pathlib.Path("/proc/uptime").read_text().split()[0])
        assert before - 1 < uptime < time.clock_gettime(time.CLOCK_BOOTTIME) + 2
    """)
    run = run_job(sys.executable, job)
    assert run.exit_code == 0 and run.simulated_seconds >= 350, run.output


def test_a_loop_of_commands_is_no_progress_but_new_commands_are(run_job):
    stages = "for length in 50 51 52; do sleep $length; done"
    run = run_job("sh", "-c", f"{stages}; while :; do sleep 5; done", deadline=60)
    assert run.outcome == "hung" and 213 <= run.simulated_seconds < 240
    assert "ran one command again and again" in "".join(run.notes)


def test_doctor_says_when_time_cannot_be_skipped(monkeypatch):
    assert "idle time can be skipped" in doctor._clock()

    def refuse(path):
        raise PermissionError(1, "Operation not permitted", str(path))

    monkeypatch.setattr(doctor.Path, "read_bytes", refuse)
    with pytest.raises(PgsimError, match=r"/syscall gives 'Operation not permitted'.*--clock real"):
        doctor._clock()


def test_time_is_skipped_under_a_python_with_no_memfd_create(run_job, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert run_job("sleep", "200").simulated_seconds >= 200
    assert "idle time can be skipped" in doctor._clock()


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
        import itertools, os, signal, subprocess, threading, time, torch, torch.distributed as dist
        torch.cuda.set_device(rank := int(os.environ["RANK"]))
        dist.init_process_group("nccl")
        dist.all_reduce(x := torch.ones(1, device="cuda"))
        def in_flight(): dist.all_reduce(x); x.item()
        def asleep(): time.sleep(10**4)
        def for_ever(): threading.Event().wait()
        def stopped(): time.sleep(5); os.kill(os.getpid(), signal.SIGSTOP)
        def monitor():
            for number in itertools.count():
                subprocess.run(["sleep", f"30.{number}"])
        rank or threading.Thread(target=monitor, daemon=True).start()
        [in_flight, asleep, for_ever, stopped][rank]()
    """)
    result = cli("run", "--deadline", "5m", "--out", "run", "-n", 4, job)
    assert result.returncode == 124, result.stderr
    assert re.search(
        r"the job hung[\s\S]*rank 0: stuck with a collective in flight"
        r"[\s\S]* in in_flight[\s\S]*rank 1: stuck until a timer fires, in 9[67]\d\d s"
        r"[\s\S]* in asleep[\s\S]*rank 2: stuck with no timer[\s\S]* in for_ever"
        r"[\s\S]*rank 3: stopped by a signal",
        result.stderr,
    ), result.stderr
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert (report["outcome"], len(report["stuck"])) == ("hung", 4)
    assert report["simulated_seconds"] < 400 and "--clock real" not in result.stderr


def test_a_rank_that_computes_or_sleeps_on_a_real_clock_is_not_stuck_for_good(run_job, script):
    job = script("""
        import os, time
        while True:
            os.environ["RANK"] == "0" or time.sleep(10**4)
    """)
    ranks = f"export WORLD_SIZE=2; for n in 0 1; do RANK=$n {sys.executable} {job} & done; wait"
    run = run_job("sh", "-c", ranks, clock="real", deadline=3)
    waits = [describe_wait(rank) for rank in run.stuck]
    assert waits == ["still computing, or spinning", "waiting for a timer, or polling"]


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
        def loading(): assert ctypes.CDLL(None).sleep(30) == 0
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
    stacks = read_state(RunFolder(run.folder)).all(events.Stack)
    texts = [stack.text for stack in stacks if stack.pid == run.ranks[1].pid]
    places = re.findall(r" in (loading|holding_the_gil)\n", "".join(texts))
    assert places == ["loading", "holding_the_gil"], texts

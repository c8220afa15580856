"""Exit codes, output, the run's folder and the process tree. Most of these jobs need no torch."""

import json
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

import pgsim

# Leaves a grandchild in a session of its own that ignores polite signals, then does as it is told.
STUBBORN = """
import os, signal, sys, time
ready, writer = os.pipe()
if os.fork() == 0:
    os.setsid()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    if os.fork() == 0:
        os.write(writer, str(os.getpid()).encode())
        time.sleep(300)
    os._exit(0)
print(os.getppid(), os.getpid(), os.read(ready, 20).decode(), flush=True)
time.sleep(300) if sys.argv[1] == "wait" else sys.exit(int(sys.argv[1]))
"""


def all_gone(processes, seconds=0):
    def alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + seconds
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(alive, processes))


@pytest.fixture
def waiting_job(script, tmp_path):
    """A supervisor, and its keeper, job and the job's stray grandchild."""
    command = [
        "-m",
        "pgsim",
        "run",
        "--out",
        tmp_path / "run",
        sys.executable,
        script(STUBBORN),
        "wait",
    ]
    with subprocess.Popen(
        [sys.executable, *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as supervisor:
        try:
            yield (
                supervisor,
                [psutil.Process(int(pid)) for pid in supervisor.stdout.readline().split()],
            )
        finally:
            supervisor.kill()


def report_in(tmp_path):
    return json.loads((tmp_path / "run" / "report.json").read_text())


@pytest.mark.parametrize("status", [0, 3])
def test_nothing_outlives_a_job_that_ends(run_job, script, status):
    run = run_job(sys.executable, script(STUBBORN), status)
    assert run.exit_code == status
    assert not any(psutil.pid_exists(int(pid)) for pid in run.output.split())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_nothing_outlives_an_interrupt(waiting_job, tmp_path, number):
    supervisor, processes = waiting_job
    supervisor.send_signal(number)
    assert supervisor.wait() == 128 + number
    assert all_gone(processes)
    assert report_in(tmp_path)["interrupted_by"] == number.name


def test_nothing_outlives_the_supervisors_sigkill(waiting_job):
    supervisor, processes = waiting_job
    supervisor.kill()
    assert all_gone(processes, seconds=30)


def test_nothing_outlives_the_keepers_sigkill(waiting_job):
    supervisor, processes = waiting_job
    processes[0].kill()
    assert supervisor.wait() == 125
    assert all_gone(processes, seconds=30)


def test_a_folder_in_use_is_refused(waiting_job, run_job):
    with pytest.raises(pgsim.UsageError, match="another run is using"):
        run_job("true")


@pytest.mark.parametrize(
    ("options", "shell", "status"),
    [
        ([], "exit 7", 7),
        ([], "kill -SEGV $$", 139),
        (["--expect", "failed"], "exit 7", 0),
        (["--expect", "failed"], "true", 1),
        (["--expect", "completed"], "exit 7", 1),
        (["--expect", "failed", "--fault", "kill rank=0"], "exit 7", 125),
    ],
)
def test_exit_status(cli, tmp_path, options, shell, status):
    assert cli("run", "--out", "run", *options, "--", "sh", "-c", shell).returncode == status
    report = report_in(tmp_path)
    assert (report["format"], report["exit_code"]) == (1, status)
    assert report["outcome"] == ("completed" if shell == "true" else "failed")


def test_streams_and_arguments_pass_through_untouched(cli, tmp_path):
    shell = r'cat; printf "\377%s" "$1"; printf err >&2'
    result = cli("run", "sh", "-c", shell, "-", "$(x) --out", input=b"in\r\n", text=False)
    assert result.stdout == b"in\r\n\xff$(x) --out"
    assert result.stderr.startswith(b"errpgsim: the job completed")
    (folder,) = (tmp_path / "pgsim-runs").glob("2*")
    assert (tmp_path / "pgsim-runs" / ".gitignore").read_text() == "*\n"
    assert len((folder / "output.log").read_bytes()) == len(result.stdout) + 3


def test_a_job_sees_a_terminal_if_pgsim_does(cli):
    ours, theirs = pty.openpty()
    result = cli("run", "sh", "-c", "test -t 1", stdout=theirs, capture_output=False)
    os.close(ours), os.close(theirs)
    assert result.returncode == 0


def test_the_users_sitecustomize_and_preload_still_apply(run_job, script):
    own = script("import builtins; builtins.MINE = 'mine'", "sitecustomize.py")
    source = (
        "import os, sitecustomize; print(MINE, sitecustomize.__file__, os.environ['LD_PRELOAD'])"
    )
    env = {"PYTHONPATH": str(own.parent), "LD_PRELOAD": "libm.so.6"}
    word, path, preload = run_job(sys.executable, "-c", source, env=env).output.split()
    assert (word, path) == ("mine", str(own)) and preload.endswith(":libm.so.6")


def test_a_launch_script_may_replace_pythonpath(run_job):
    source = "import torch; print(torch.cuda.device_count())"
    run = run_job("env", "PYTHONPATH=.", sys.executable, "-c", source, devices=3)
    assert (run.exit_code, run.output) == (0, "3\n")


def test_a_torch_that_pgsim_cannot_reach_is_not_a_pass(run_job):
    run = run_job(sys.executable, "-I", "-c", "import torch")
    assert run.exit_code == 125 and "python -I" in run.errors[0]


def test_ranks_under_a_shell_are_reported_even_if_they_never_join(run_job):
    rank = f"WORLD_SIZE=2 {sys.executable} -c 'import os; os._exit(int(os.environ[\"RANK\"]) + 4)'"
    run = run_job("sh", "-c", f"RANK=0 {rank} & RANK=1 {rank} & wait")
    assert [(rank.rank, rank.exit_code) for rank in run.ranks] == [(0, 4), (1, 5)]


def test_a_job_with_another_torch_is_not_a_pass(run_job, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").touch()
    (tmp_path / "torch" / "version.py").write_text("__version__ = '9.9'\ncuda = '13.0'")
    run = run_job(sys.executable, "-c", "try: import torch\nexcept Exception: pass", cwd=tmp_path)
    assert run.exit_code == 125 and "has torch 9.9" in run.errors[0]


def test_an_earlier_runs_scratch_is_set_aside(run_job):
    for text in ("first", "second", "third"):
        run = run_job("sh", "-c", f'ls "$PGSIM_SCRATCH"; echo {text} > "$PGSIM_SCRATCH/state"')
        assert run.output == ""
    kept = [(run.folder / name / "state").read_text() for name in ("scratch-1", "scratch-2")]
    assert kept == ["first\n", "second\n"]


def test_an_earlier_run_is_replaced_but_nothing_else_is(run_job, tmp_path):
    run_job("echo", "first")
    assert run_job("echo", "second").output == "second\n"
    (tmp_path / "run" / "dumps" / "notes.txt").write_text("mine")
    with pytest.raises(pgsim.UsageError, match=r"holds 'dumps/notes\.txt'"):
        run_job("true")
    assert report_in(tmp_path)["command"] == ["echo", "second"]


def test_a_folder_is_not_a_run_just_because_of_its_file_names(run_job, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "report.json").write_text("[1]")
    with pytest.raises(pgsim.UsageError, match=r"holds 'report\.json'"):
        run_job("true")
    assert report_in(tmp_path) == [1]


def test_a_rank_may_clear_its_environment(run_job, script):
    job = script("""
        import os
        os.environ.clear()
        import torch, torch.distributed as dist
        os.environ.clear()
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(1, device="cuda"))
    """)
    run = run_job(sys.executable, job, faults=["exit rank=0 op=all_reduce code=7"])
    assert (run.command_exit_code, run.faults[0].fired) == (7, 1), run.output


def test_ranks_that_are_threads_share_one_trace(run_job, script):
    job = script("""
        import concurrent.futures, threading, torch, torch.distributed as dist
        from torch.testing._internal.distributed.multi_threaded_pg import _install_threaded_pg

        def rank(number):
            together.wait()
            dist.init_process_group("threaded", store=store, rank=number, world_size=4)

        _install_threaded_pg()
        torch._C._distributed_c10d._set_thread_isolation_mode(True)
        store, together = dist.HashStore(), threading.Barrier(4)
        list(concurrent.futures.ThreadPoolExecutor(4).map(rank, range(4)))
    """)
    run = run_job(sys.executable, job)
    assert (run.exit_code, len(list(run.folder.glob("job/calls-*")))) == (0, 1), run.output

"""A job from a warm server does what it would have done cold."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap

import psutil
import pytest

import pgsim
from pgsim.job.servers import Servers
from pgsim.record.orders import Import

SPOILER = """
import json, multiprocessing, os, random, signal, subprocess, sys, numpy, torch
import torch.distributed as dist
parameters = [torch.nn.Parameter(torch.ones(1)) for _ in range(200)]
places = {id(parameter): place for place, parameter in enumerate(parameters)}
own = ("PGSIM_TREE", "PGSIM_CLOCK", "PGSIM_LAUNCHED", "PGSIM_FILES", "MASTER_PORT")
same = {
    "env": {name: text for name, text in os.environ.items() if not name.startswith(own)},
    "python": [sys.argv, sys.orig_argv, sys.path, list(sys.flags), sys.stdout.seekable()],
    "process": [os.getcwd(), os.umask(0o77), sorted(signal.pthread_sigmask(signal.SIG_BLOCK, []))],
    "torch": [torch.get_num_threads(), str(torch.get_default_dtype()), hasattr(torch, "spoilt")],
    "modules": sorted(name for name in sys.modules if name.startswith("torch")),
    "devices": torch.accelerator.device_count(),
}
drawn = [torch.rand(1).item(), numpy.random.rand(), random.random()]
drawn += [multiprocessing.current_process().authkey.hex()]
drawn += [str([places[id(parameter)] for parameter in set(parameters)])]
child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 999"])
facts = {"same": same, "drawn": drawn, "hash": hash("name"), "child": child.pid}
print(json.dumps({**facts, "launcher": os.getppid()}))
torch.spoilt = os.environ["SPOILT"] = "yes"
torch.set_default_dtype(torch.float64)
"""
LAUNCHER = "import os; print(os.getppid())"


@pytest.fixture
def servers():
    with contextlib.closing(Servers(most_idle=2)) as servers, servers.in_use():
        yield servers


def verdict(run):
    """A hung job has one second to end, so the machine's load decides who ends its ranks."""
    ends = [
        (r.attempt, r.rank, r.exit_code, run.outcome == "hung" or (r.signal, r.signal_sender))
        for r in run.ranks
    ]
    fired = [fault.fired for fault in run.faults]
    return run.outcome, run.exit_code, run.errors, run.diagnosis.cause, ends, fired


@pytest.mark.every_device
@pytest.mark.slow_on_npu
def test_ranks_differ_from_each_other_but_not_from_cold_ones_whatever_ran_before(run_job, script):
    def facts_of(world_size=2, warm="1"):
        env = {"PYTHONHASHSEED": "random", "PGSIM_WARM": warm}
        run = run_job(script(SPOILER), world_size=world_size, env=env)
        assert run.exit_code == 0, run.output
        facts = [json.loads(rank.output.splitlines()[-1]) for rank in run.ranks]
        for rank in facts:
            assert not psutil.pid_exists(rank["child"])
            del rank["same"]["env"]["PGSIM_WARM"]
        return facts

    cold, first, second = facts_of(warm="0"), facts_of(world_size=3), facts_of()
    assert [rank["same"] for rank in second] == [rank["same"] for rank in cold]
    assert len({rank["launcher"] for rank in first + second}) == 1
    assert cold[0]["launcher"] != first[0]["launcher"]
    assert second[0]["hash"] != second[1]["hash"]
    assert len({draw for rank in first + second for draw in rank["drawn"]}) == 5 * 5


@pytest.mark.parametrize(
    "options",
    [
        {"faults": "kill rank=1 step=3", "restarts": 1},
        {"faults": "stall rank=1 step=3", "deadline": "1m"},
    ],
    ids=["restarted", "hung"],
)
def test_the_verdict_is_that_of_a_cold_run(train, train_script, run_job, options):
    assert train().exit_code == 0
    warm = run_job(train_script, world_size=2, **options)
    cold = run_job(train_script, world_size=2, env={"PGSIM_WARM": "0"}, **options)
    assert verdict(warm) == verdict(cold) and warm.faults[0].fired


@pytest.mark.slow
def test_a_job_that_differs_in_what_an_import_may_read_gets_another_server(
    servers, run_job, script
):
    job = script("""
        import os, torch
        print(os.getppid(), torch._logging._internal.log_state.is_artifact_enabled("graph_breaks"))
        print(oct(os.umask(0)), torch.cuda.device_count())
    """)

    def facts_of(**options):
        return run_job(job, world_size=1, **options).output.split()

    launcher, *usual = facts_of()
    assert facts_of(restarts=3) == [launcher, *usual] and usual[::2] == ["False", "8"]
    other, logs, *_ = facts_of(env={"TORCH_LOGS": "graph_breaks"})
    assert logs == "True"
    earlier = os.umask(0o67)
    try:
        assert facts_of()[2] == "0o67"
    finally:
        os.umask(earlier)
    assert psutil.pid_exists(int(launcher)) and not psutil.pid_exists(int(other)), "two may stay"


@pytest.mark.parametrize("name", ["sitecustomize", "tarfile"])
def test_the_users_code_never_runs_in_a_server(servers, run_job, script, tmp_path, name):
    """Python runs the first as it starts. The second hides a module that torch imports."""
    real = f"exec(open({os.path.dirname(os.__file__)!r} + '/tarfile.py').read())"
    script(f"import os; SEEN = os.environ.get('PGSIM_JOB')\n{real}", f"{name}.py")
    job = script(f"import os, {name}; assert {name}.SEEN == os.environ['PGSIM_JOB']")
    env = {"PYTHONPATH": str(tmp_path)} if name == "sitecustomize" else {}
    run = run_job(job, world_size=1, env=env)
    assert run.exit_code == 0, run.output


@pytest.mark.slow
def test_a_server_that_has_died_is_replaced(servers, run_job, script):
    keeper = psutil.Process(int(run_job(script(LAUNCHER), world_size=1).output)).parent()
    keeper.terminate()
    os.waitid(os.P_PID, keeper.pid, os.WEXITED | os.WNOWAIT)
    killer = script("import os, time; os.kill(os.getppid(), 9); time.sleep(999)")
    run = run_job(killer, world_size=1)
    assert (run.exit_code, run.ranks[0].signal_sender) == (128 + signal.SIGKILL, "pgsim")


def test_a_wrong_switch_is_refused(run_job, script):
    with pytest.raises(pgsim.UsageError, match="PGSIM_WARM is 'no'; expected"):
        run_job(script(""), world_size=1, env={"PGSIM_WARM": "no"})


def test_a_server_is_out_of_reach_and_ends_with_its_owner(script, tmp_path):
    suite = """
        import os, sys, pytest
        launchers = []
        def note(run):
            launchers.extend(rank.value for rank in run.ranks)

        @pytest.mark.parametrize("case", [1, 2])
        @pytest.mark.pgsim(world_size=2, check=note)
        def test_marked(case):
            return os.getppid()

        def test_waits():
            print("\\nlaunchers", len(launchers), len(set(launchers)), flush=True)
            sys.stdin.read()
    """
    script("[pytest]", "pytest.ini")
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "pytest", "-s", "--basetemp=base", script(suite, "test_it.py")]
    env = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    env.update(TMPDIR=str(temporary), TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as owner:
        try:
            assert "launchers 4 1\n" in owner.stdout
            server = psutil.Process(owner.pid).children(recursive=True)
            sockets = [one for process in server for one in process.net_connections("all")]
        finally:
            owner.kill()
    assert len(server) == 4 and sockets and not any(one.laddr for one in sockets)

    def has_ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    for _ in range(600):
        if all(map(has_ended, server)):
            break
        psutil.wait_procs(server, timeout=0.1)
    assert all(map(has_ended, server)) and not list(temporary.iterdir())


class Site:
    """A folder of installed libraries, and a server that learns which of them a script imports."""

    def __init__(self, folder):
        self.folder, self.servers = folder, Servers(most_idle=1, repeats_one_job=True)
        (folder / "site-packages").mkdir()
        self.env = {**os.environ, "PYTHONPATH": str(folder / "site-packages")}
        self.install("plain", "")

    def install(self, name, source):
        """It has enough modules to count as heavy."""
        (package := self.folder / "site-packages" / name).mkdir(exist_ok=True)
        for number in range(100):
            (package / f"part{number}.py").touch()
        parts = "".join(f"from . import part{number}\n" for number in range(100))
        (package / "__init__.py").write_text(parts + textwrap.dedent(source))

    def run(self, source, **options):
        (job := self.folder / "job.py").write_text(textwrap.dedent(source))
        with self.servers.in_use():
            options.update(world_size=2, env=self.env, cwd=self.folder, out=self.folder / "run")
            run = pgsim.run([job, "{PGSIM_SCRATCH}"], **options)
        assert run.exit_code == 0, run.output
        return run

    def learn(self, source):
        self.servers.learned.clear()
        self.run(source)
        return [step.module for step in self.servers.learned[None]]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    (site.folder / "mine.py").write_text("import plain")
    yield site
    site.servers.close()


def test_an_import_is_not_shared_after_the_script_has_changed_what_it_could_see(site):
    site.install("later", "")
    changes = [
        "os.environ['DEVICE'] = os.environ['LOCAL_RANK']",
        "os.environ['TRY'] = os.environ['TORCHELASTIC_RESTART_COUNT']",
        "os.environ['CACHE'] = sys.argv[1]",
        "torch.save = print",
        "torch.manual_seed(0)",
        "torch.cuda.is_available()",
        "sys.modules['flash_attn'] = None",
        "os.chdir('/')",
        "signal.signal(signal.SIGTERM, print)",
    ]
    source = "import os, signal, sys, torch, mine\n{}\nimport later"
    assert site.learn(source.format("rank = os.environ['RANK']")) == ["plain", "later"]
    learned = {change: site.learn(source.format(change)) for change in changes}
    assert learned == {change: ["plain"] for change in changes}


def test_an_import_is_not_shared_if_forks_would_differ_for_it(site):
    habits = [
        "RANK = os.getenv('LOCAL_RANK')",
        "threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "file = open(__file__)",
        "folder = tempfile.TemporaryDirectory()",
        "name = random.random()",
        "torch.cuda.device_count(), torch.cuda.is_available()",
        "torch.distributed.init_process_group = print",
        "os.environ['MODE'] = 'online'",
        "import mine",
        "open('job.py').close()",
    ]
    learned = {}
    for number, habit in enumerate(habits):
        site.install(f"odd{number}", f"import os, random, tempfile, threading, torch\n{habit}")
        learned[habit] = site.learn(
            f"import os; os.environ['MODE'] = ''; import plain, odd{number}"
        )
    assert learned == {habit: ["plain"] for habit in habits}


def test_a_library_is_imported_once_as_the_script_would_and_gets_pgsims_hooks(site):
    site.install(
        "heavy",
        """
        import os
        from torch.distributed import init_process_group
        print("heavy is", os.environ["MODE"])
        IMPORTER = os.getpid()
        """,
    )
    source = """
        import os
        assert "MODE" not in os.environ
        os.environ["MODE"] = "offline"
        import heavy
        print(heavy.IMPORTER == os.getpid())
        try:
            heavy.init_process_group("nccl")
        except RuntimeError:
            print("raised")
    """
    site.servers.learned.clear()
    for is_own in (True, False, False):
        run = site.run(source, faults="raise rank=all phase=init")
        assert {rank.output for rank in run.ranks} == {f"heavy is offline\n{is_own}\nraised\n"}
        assert not list(run.folder.rglob("imports-*"))
    assert site.servers.learned[None] == [Import("heavy", (("MODE", "offline"),))]

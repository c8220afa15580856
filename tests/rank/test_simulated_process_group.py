import pickle
import signal
import threading
from datetime import timedelta

import pytest

import pgsim

ONE_GROUP = """
import time
from datetime import timedelta
from pgsim import SimulatedProcessGroup
import torch
x = torch.ones(3, device="cuda")
group = SimulatedProcessGroup("nccl", timeout=timedelta(seconds={seconds}))
def wait_until(holds):
    while not holds():
        time.sleep(0.05)
"""


@pytest.fixture
def x(torch):
    return torch.ones(3, device="cuda")


@pytest.fixture
def blocking(torch):
    group = pgsim.SimulatedProcessGroup("nccl", blocking_wait=True)
    yield group
    group.abort()


@pytest.mark.parametrize(
    "imports",
    [
        "import pgsim.SimulatedProcessGroup; from pgsim import SimulatedProcessGroup as named",
        "import torch; from pgsim import SimulatedProcessGroup as named\n"
        "import pgsim.SimulatedProcessGroup",
    ],
)
def test_either_import_gives_the_class(python, imports):
    result = python(
        f"{imports}\nimport torch\n"
        "assert pgsim.SimulatedProcessGroup is named\n"
        "assert issubclass(named, torch.distributed.ProcessGroup)\n"
        "named('nccl').barrier().wait()"
    )
    assert result.returncode == 0, result.stderr


def test_an_error_holds_until_it_is_reset(torch, blocking, x):
    assert (blocking.comm_cache_size, blocking.termination) == (0, None)
    blocking.simulate_error()
    blocking.allreduce([x])
    failing = blocking.allreduce([x])
    blocking.reset_error()
    blocking.allreduce([x]).wait()
    assert blocking.comm_cache_size == 1
    with pytest.raises(torch.distributed.DistBackendError, match="simulate_error"):
        failing.wait()


def test_a_timeout_holds_until_it_is_reset(torch, blocking, x):
    blocking.simulate_timeout()
    held = blocking.allreduce([x])
    torch.cuda.synchronize()
    assert not held.is_completed()
    blocking.reset_timeout()
    assert held.wait()

    blocking.set_timeout(timedelta(milliseconds=200))
    blocking.simulate_timeout()
    with pytest.raises(torch.distributed.DistBackendError, match="collective operation timeout"):
        blocking.allreduce([x]).wait()


def test_inject_counts_from_now_and_on_its_own_group(torch, blocking, x):
    other = pgsim.SimulatedProcessGroup("nccl", blocking_wait=True)
    blocking.allreduce([x]).wait()
    fault = blocking.inject("comm_error op=all_reduce nth=2 code=system")
    for group in (other, other, blocking):
        group.allreduce([x]).wait()
    blocking.barrier().wait()
    assert not fault.fired
    with pytest.raises(torch.distributed.DistBackendError, match="ncclSystemError"):
        blocking.allreduce([x]).wait()
    assert fault.fired


def test_a_stalled_watchdog_blocks_collectives_but_not_the_interpreter(x):
    group = pgsim.SimulatedProcessGroup("nccl")
    assert group.watchdog_interval == timedelta(milliseconds=100)
    caller = threading.Thread(target=group.allreduce, args=([x],))
    with group.stalled_watchdog():
        with group.stalled_watchdog():
            assert group.inject("watchdog_stall for=1ms").fired
        caller.start()
        caller.join(0.5)
        assert caller.is_alive()
    caller.join()


def test_blocking_wait_has_no_watchdog_to_stall(blocking):
    with pytest.raises(RuntimeError, match="no watchdog"), blocking.stalled_watchdog():
        pass


def test_a_dump_by_hand_holds_the_collectives(blocking, x, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FR_DUMP_TEMP_FILE", f"{tmp_path}/rank_")
    blocking.broadcast(x, 0).wait()
    dump = blocking.dump_debug_info()
    assert dump == blocking.last_dump == (tmp_path / "rank_0").read_bytes()
    assert pickle.loads(dump)["entries"][-1]["profiling_name"] == "nccl:broadcast"


@pytest.mark.parametrize(
    ("switch", "message"),
    [
        ("simulate_error", "watchdog thread terminated with exception: NCCL error: simulated"),
        ("simulate_timeout", "Watchdog caught collective operation timeout"),
    ],
)
def test_the_watchdog_ends_the_process(python, switch, message):
    source = f"group.{switch}()\ngroup.allreduce([x])\ntime.sleep(200)"
    result = python(ONE_GROUP.format(seconds=1) + source)
    assert result.returncode == -signal.SIGABRT
    assert message in result.stderr


def test_desync_debug_adds_its_report(python):
    source = "group.enable_desync_debug()\ngroup.simulate_timeout()\n"
    result = python(ONE_GROUP.format(seconds=1) + source + "group.allreduce([x])\ntime.sleep(200)")
    assert result.returncode == -signal.SIGABRT
    assert "Timeout at collective: ALLREDUCE" in result.stderr


def test_the_process_outlives_its_termination_and_a_stuck_dump(python, tmp_path):
    source = """
group.simulate_stuck_dump()
with group.stalled_watchdog():
    wait_until(lambda: group.termination)
print(group.termination, group.last_dump)
"""
    result = python(ONE_GROUP.format(seconds=600) + source, TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC="1")
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip().endswith("due to ProcessGroupNCCL watchdog hang. None")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "ncl"}, "backend is 'ncl'; expected one of nccl"),
        ({"timeout": 5}, "timeout is 5; expected a timedelta"),
        ({"rank": 1}, "rank is 1; expected a whole number from 0 to 0"),
        ({"world_size": 2}, "need a store"),
    ],
)
def test_bad_arguments_show_the_choices(torch, arguments, message):
    with pytest.raises(pgsim.UsageError, match=message):
        pgsim.SimulatedProcessGroup(**arguments)


def test_inject_refuses_a_rank_that_the_group_lacks(blocking):
    with pytest.raises(pgsim.UsageError, match="from 0 to 0"):
        blocking.inject("hang rank=1")


def test_a_gloo_group_has_the_switches_that_have_a_meaning(torch):
    group = pgsim.SimulatedProcessGroup("gloo", timeout=timedelta(milliseconds=300))
    x = torch.ones(3)
    group.simulate_error()
    with pytest.raises(torch.distributed.DistBackendError, match="simulate_error"):
        group.allreduce([x]).wait()
    group.reset_error()
    group.simulate_timeout()
    held = group.allreduce([x])
    with pytest.raises(torch.distributed.DistBackendError, match="timed out"):
        held.wait()
    group.reset_timeout()
    assert held.get_future().wait()[0] is x
    group.inject("corrupt")
    group.allreduce([x]).wait()
    assert x.isnan().sum() == 1
    with pytest.raises(pgsim.PgsimError, match="Gloo has no watchdog"):
        group.simulate_stuck_dump()

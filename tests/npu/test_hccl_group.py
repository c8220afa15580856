"""SimulatedProcessGroup on HCCL. cpp_tests/torch covers the monitor and the dumps."""

import signal
from datetime import timedelta

import pytest

import pgsim


@pytest.fixture
def x(torch):
    return torch.ones(3, device="npu")


@pytest.fixture
def blocking(torch):
    group = pgsim.SimulatedProcessGroup("hccl", blocking_wait=True)
    yield group
    group.abort()


def test_an_error_holds_until_it_is_reset(torch, blocking, x):
    blocking.simulate_error()
    failing = blocking.allreduce([x])
    blocking.reset_error()
    blocking.allreduce([x]).wait()
    assert (blocking.comm_cache_size, blocking.watchdog_interval) == (1, timedelta(seconds=1))
    with pytest.raises(torch.distributed.DistBackendError, match="simulate_error"):
        failing.wait()


def test_a_timeout_holds_until_it_is_reset(torch, blocking, x):
    blocking.simulate_timeout()
    held = blocking.allreduce([x])
    torch.npu.synchronize()
    assert not held.is_completed()
    blocking.reset_timeout()
    assert held.wait()


def test_inject_counts_from_now(python):
    """The failed collective holds the default stream for good, so it needs a process of its own."""
    result = python("""
        import os, pgsim, pytest
        blocking = pgsim.SimulatedProcessGroup("hccl", blocking_wait=True)
        import torch
        x = torch.ones(3, device="npu")
        blocking.allreduce([x]).wait()
        fault = blocking.inject("comm_error op=all_reduce nth=2")
        blocking.allreduce([x]).wait()
        assert not fault.fired
        with pytest.raises(RuntimeError, match="Connection closed by remote peer"):
            blocking.allreduce([x]).wait()
        assert fault.fired
        os._exit(0)
    """)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("switch", "message"),
    [
        ("simulate_error()", "watchdog thread terminated with exception: HCCL error: simulated"),
        ("simulate_timeout()", "Watchdog caught collective operation timeout"),
        ("enable_desync_debug(); group.simulate_timeout()", "Timeout at collective: ALLREDUCE"),
    ],
)
def test_the_watchdog_ends_the_process(python, switch, message):
    result = python(f"""
        import time, datetime
        from pgsim import SimulatedProcessGroup
        import torch
        group = SimulatedProcessGroup("hccl", timeout=datetime.timedelta(seconds=1))
        group.{switch}
        group.allreduce([torch.ones(3, device="npu")])
        time.sleep(200)
    """)
    assert result.returncode == -signal.SIGABRT and message in result.stderr, result.stderr


def test_the_other_vendors_backend_gets_the_fix(torch):
    with pytest.raises(pgsim.PgsimError, match="Fix: simulate CUDA in an environment of its own"):
        pgsim.SimulatedProcessGroup("nccl")

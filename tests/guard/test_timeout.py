import asyncio
import contextlib
import fcntl
import functools
import math
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

import pgsim
from pgsim.guard.waits import is_in_host_call


def spin():
    while True:
        pass


def in_thread(function):
    errors = []

    def catch():
        try:
            function()
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=catch)
    thread.start()
    thread.join()
    return errors


def test_the_error_names_the_guard_the_limit_and_the_rank(monkeypatch):
    monkeypatch.setenv("RANK", "3")
    began = time.monotonic()
    with pytest.raises(TimeoutError, match=r"^sleep passed its limit of 0\.05 s on rank 3"):
        pgsim.timeout(0.05, abort=False)(time.sleep)(200)
    assert time.monotonic() - began >= 0.05


def test_a_call_that_is_in_time_returns_its_value_and_can_recurse():
    @pgsim.timeout(timedelta(minutes=5))
    def depth(n):
        return n and depth(n - 1) + 1

    assert (depth(3), depth.__name__) == (3, "depth")


def test_it_frees_a_file_lock(tmp_path):
    with open(tmp_path / "lock", "w") as held, open(tmp_path / "lock") as wanted:
        fcntl.flock(held, fcntl.LOCK_EX)
        with pytest.raises(TimeoutError), pgsim.timeout(0.05, abort=False):
            fcntl.flock(wanted, fcntl.LOCK_EX)


@pytest.mark.parametrize(("outer", "inner", "name"), [(0.05, 200, "outer"), (200, 0.05, "inner")])
def test_the_earlier_of_two_nested_limits_wins(outer, inner, name):
    with pytest.raises(TimeoutError, match=name), pgsim.timeout(outer, "outer", abort=False):
        with pgsim.timeout(200, "finished"):
            pass
        with pgsim.timeout(inner, "inner", abort=False):
            time.sleep(200)


def test_an_error_that_the_block_swallows_is_raised_again():
    def swallow():
        with contextlib.suppress(OSError):
            time.sleep(200)

    with pytest.raises(TimeoutError), pgsim.timeout(0.05, abort=False):
        swallow()


def test_it_works_off_the_main_thread():
    (error,) = in_thread(pgsim.timeout(0.05, "worker", abort=False)(spin))
    assert isinstance(error, TimeoutError) and "worker" in str(error)
    (error,) = in_thread(lambda: pgsim.timeout(0.05, abort=False)(time.sleep)(0.3))
    assert isinstance(error, TimeoutError)


def test_nested_limits_that_pass_at_any_moment_raise_only_timeouts(python):
    result = python("""
        import concurrent.futures, random, sys, time, pgsim
        sys.setswitchinterval(1e-5)
        def many(seed):
            draw = random.Random(seed)
            for _ in range(500):
                outer, inner, work = (draw.uniform(1e-5, 1e-3) for _ in range(3))
                try:
                    with pgsim.timeout(outer, abort=False, grace=60):
                        with pgsim.timeout(draw.choice([inner, 0.5]), abort=False, grace=60):
                            time.sleep(work)
                except TimeoutError:
                    pass
            time.sleep(0.6)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            others = pool.map(many, range(3))
            many(3)
            list(others)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_an_error_that_lands_in_an_inner_guards_exit_leaves_it_unarmed():
    def work():
        with (
            contextlib.suppress(TimeoutError),
            pgsim.timeout(0.05, "outer", abort=False),
            pgsim.timeout(1, "inner", abort=False),
        ):
            # Like a tensor's operator, this frees the GIL with no look for errors after it.
            assert None in map(time.sleep, [0.3])
        time.sleep(1)

    assert in_thread(work) == []


def test_a_limit_that_races_with_the_end_leaves_no_error_or_handler_behind():
    def many():
        for microseconds in range(1, 1500, 10):
            try:
                with pgsim.timeout(0.001, abort=False):
                    time.sleep(microseconds / 1e6)
            except TimeoutError:
                continue
        time.sleep(0.1)

    before = [signal.getsignal(number) for number in signal.valid_signals()]
    many()
    assert in_thread(many) == []
    assert [signal.getsignal(number) for number in signal.valid_signals()] == before


@pytest.mark.parametrize(("kill", "status"), [(True, -signal.SIGKILL), (False, 1)])
def test_a_wait_that_holds_the_gil_gets_its_stack_printed(python, kill, status):
    result = python(f"""
        import ctypes, pgsim
        def stuck():
            ctypes.PyDLL(None).system(b"sleep {3 if kill else 1} >&- 2>&-")
            while True: pass
        pgsim.timeout(0.2, grace=0.1, kill={kill})(stuck)()
    """)
    assert result.returncode == status
    assert "line 4 in stuck" in result.stderr


@pytest.mark.every_device
@pytest.mark.legacy_class
@pytest.mark.parametrize("waiter", ["thread", pytest.param("main", marks=pytest.mark.slow)])
@pytest.mark.slow_on_npu
def test_it_aborts_only_for_a_thread_that_waits_for_a_stuck_device(python, waiter):
    result = python(f"""
        import concurrent.futures, ctypes, time
        import pgsim.SimulatedProcessGroup, torch
        group = pgsim.SimulatedProcessGroup()
        x = torch.ones(1, device=torch.accelerator.current_accelerator())
        pool = concurrent.futures.ThreadPoolExecutor()

        def guard(name, wait):
            try:
                with pgsim.timeout(0.1, name, grace=100):
                    wait()
            except TimeoutError as error:
                print(error)

        group.allreduce([x]).wait()
        pool.submit(guard, "native call", lambda: ctypes.CDLL(None).usleep(900_000)).result()
        group.inject("hang")
        group.allreduce([x]).wait()
        pool.submit(guard, "upload", lambda: time.sleep(1.3)).result()
        if {waiter == "main"}:
            guard("step", lambda: x.item())
        else:
            pool.submit(guard, "step", lambda: x.item()).result()
    """)
    limit = "passed its limit of 0.1 s on rank 0"
    assert [line for line in result.stdout.splitlines() if limit in line] == [
        f"native call {limit}",
        f"upload {limit}",
        f"step {limit}; its communicators were aborted to free it",
    ], result.stderr


@pytest.mark.slow
def test_it_frees_a_blocking_wait_under_a_simulated_timeout(torch):
    group = pgsim.SimulatedProcessGroup("nccl", blocking_wait=True)
    x = torch.ones(1, device="cuda")
    group.simulate_timeout()
    with pytest.raises(TimeoutError, match="were aborted"), pgsim.timeout(0.2, grace=100):
        group.allreduce([x]).wait()


@pytest.mark.parametrize(
    ("source", "on_host"),
    [
        ("lock.acquire()", True),
        ("held.lock.acquire(True, timeout=max(100, 2 * 50))", True),
        ("acquire(*[True], **{})", True),
        ("with lock: pass", True),
        ("os.read(pipe, 1)", True),
        ("file.read(1)", True),
        # Each of these might as well be waiting for a tensor's value.
        ("math.isnan(tensor)", False),
        ("float(tensor)", False),
        ("if tensor: pass", False),
        ("tensor.item()", False),
        ("lock.locked().__class__(tensor)", False),
        ("time.sleep(tensor.item())", False),
    ],
)
def test_a_host_call_is_told_from_what_may_be_a_device_wait(source, on_host):
    lock, started, (pipe, writer) = threading.Lock(), threading.Event(), os.pipe()
    block = staticmethod(lock.acquire)
    as_float = staticmethod(functools.partial(next, map(float, iter(lock.acquire, None))))
    tensor = type("Tensor", (), {"__bool__": block, "__float__": as_float, "item": block})()
    with open(pipe, "rb", buffering=0) as file, open(writer, "wb", buffering=0) as other_end:
        names = {**globals(), **locals(), "math": math, "held": SimpleNamespace(lock=lock)}
        exec(f"def wait(acquire):\n started.set()\n {source}", names)
        lock.acquire()
        thread = threading.Thread(target=names["wait"], args=[lock.acquire])
        # The thread then keeps the GIL until it blocks.
        interval = sys.getswitchinterval()
        sys.setswitchinterval(100)
        try:
            thread.start()
            started.wait()
            assert is_in_host_call(sys._current_frames()[thread.ident]) == on_host
        finally:
            sys.setswitchinterval(interval)
            lock.release()
            other_end.write(b"x")
            thread.join()


@pytest.mark.parametrize("on_main_thread", [True, False])
def test_in_a_coroutine_the_error_reaches_its_own_task_and_no_other(on_main_thread):
    shared = pgsim.timeout(0.05, "shared")

    async def guarded(guard, wait):
        try:
            with guard:
                await wait()
        except TimeoutError as error:
            await asyncio.sleep(0)  # No cancellation is left over.
            return str(error).split()[0]
        return "in time"

    def forever():
        return asyncio.sleep(200)

    async def busy():
        spin()

    async def nested():
        with pgsim.timeout(200):
            await forever()

    async def main():
        assert await asyncio.gather(
            guarded(shared, forever),
            guarded(pgsim.timeout(200), lambda: asyncio.sleep(0.2)),
            guarded(shared, nested),
        ) == ["shared", "in time", "shared"]
        assert await guarded(pgsim.timeout(0.05, "busy"), busy) == "busy"
        task = asyncio.ensure_future(guarded(pgsim.timeout(200), forever))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    if on_main_thread:
        asyncio.run(main())
    else:
        assert in_thread(lambda: asyncio.run(main())) == []


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "10", None, spin])
def test_a_bad_limit_is_refused(seconds):
    with pytest.raises(pgsim.UsageError, match=r"seconds is .*; expected a number"):
        pgsim.timeout(seconds)
    if seconds != 0:
        with pytest.raises(pgsim.UsageError, match=r"seconds is .*; expected a number"):
            pgsim.llm_timeout(seconds)


def test_a_function_that_returns_before_its_body_runs_is_refused():
    async def later():
        yield

    def numbers():
        yield 1

    for lazy in (
        asyncio.sleep,
        numbers,
        contextlib.contextmanager(numbers),
        contextlib.asynccontextmanager(later),
    ):
        with pytest.raises(pgsim.UsageError, match="nothing to guard"):
            pgsim.timeout(200)(lazy)
    wrap = functools.wraps(numbers)
    with pytest.raises(pgsim.UsageError, match="nothing to guard"):
        pgsim.timeout(200)(wrap(lambda: iter(numbers())))()
    assert pgsim.timeout(200)(wrap(lambda: list(numbers())))() == [1]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"NCCL_TIMEOUT": "5"}, "1800.0 None timed_out timed_out"),
        ({"INTERNLM_ENABLE_TIMEOUT": "", "NCCL_TIMEOUT": "5"}, "5.0 1 slept timed_out"),
    ],
)
def test_llm_timeout_follows_internevos_table_and_environment(python, env, expected):
    source = """
        import os, sys, time
        from pgsim.timeout import LLM_NCCL_TIMEOUT, llm_timeout
        def outcome(name):
            try:
                return llm_timeout(0.05, name)(time.sleep)(0.5) or "slept"
            except TimeoutError:
                return "timed_out"
        print(LLM_NCCL_TIMEOUT.total_seconds(), os.getenv("NCCL_ASYNC_ERROR_HANDLING"),
              outcome("save_checkpoint"), outcome("other"))
        assert "torch" not in sys.modules
    """
    result = python(source, **env)
    assert (result.returncode, result.stdout.strip()) == (0, expected), result.stderr
    assert "other timed out on" in result.stderr

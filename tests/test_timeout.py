import contextlib
import fcntl
import signal
import threading
import time
from datetime import timedelta

import pytest

import pgsim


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
def test_it_frees_a_device_wait_behind_a_hung_collective(python):
    result = python("""
        import pgsim.SimulatedProcessGroup, torch
        group = pgsim.SimulatedProcessGroup()
        x = torch.ones(1, device=torch.accelerator.current_accelerator())
        group.inject("hang")
        try:
            with pgsim.timeout(0.2, "step"):
                group.allreduce([x]).wait()
                x.item()
        except TimeoutError as error:
            print(error)
    """)
    assert "step passed its limit of 0.2 s on rank 0; its comm" in result.stdout, result.stderr


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), "10", None, spin])
def test_a_bad_limit_is_refused(seconds):
    with pytest.raises(pgsim.UsageError, match=r"seconds is .*; expected a number"):
        pgsim.timeout(seconds)


def test_a_coroutine_function_is_refused():
    async def later():
        pass

    with pytest.raises(pgsim.UsageError, match="nothing to guard"):
        pgsim.timeout(1)(later)


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"NCCL_TIMEOUT": "5"}, "1800.0 None slept timed_out"),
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

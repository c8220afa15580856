import os
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

SUITE = """
import threading, unittest
import pytest, pgsim

@pytest.fixture
def settings():
    return {"scale": 3}

def whole_job(run):
    assert [rank.value for rank in run.ranks] == [6.0, 6.0] and run.seed == 5

@pytest.mark.parametrize("size", [2])
@pytest.mark.pgsim(world_size=2, check=whole_job)
def test_arguments_arrive(rank, size, settings):
    import torch, torch.distributed as dist
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    dist.all_reduce(x := torch.full([size], settings["scale"], device="cuda", dtype=torch.float))
    return x[0].item()

@pytest.mark.pgsim(2, expect="failed")
class TestInClass:
    def test_an_assertion_fails_whatever_is_expected(self, rank):
        assert rank + 10 == 10

class Mismatch(AssertionError):
    pass

@pytest.mark.pgsim(1, expect="failed")
def test_an_assertion_of_another_class_under_a_failing_clean_up():
    try:
        raise Mismatch("differs")
    finally:
        print("noise\\n" * 5000)
        raise OSError("clean-up")

@pytest.mark.pgsim(world_size=1, faults="kill rank=0 step=9")
def test_never_fires():
    pass

@pytest.mark.pgsim(world_size=1)
def test_skips():
    pytest.skip("not today")

@pytest.mark.pgsim(world_size=2, fault="kill rank=0")
def test_wrong_option(): pass

@pytest.mark.pgsim()
def test_no_size(): pass

@pytest.mark.pgsim(world_size=2, faults="kil rank=0")
def test_wrong_fault(): pass

@pytest.mark.parametrize("lock", [threading.Lock()], ids=["it"])
@pytest.mark.pgsim(world_size=2)
def test_live_argument(lock): pass

@pytest.mark.pgsim(world_size=2)
class TestUnittest(unittest.TestCase):
    def test_method(self): pass

def test_no_marker(rank): pass
"""


@pytest.fixture
def run_pytest(script, tmp_path):
    def run(source, *options):
        script("[pytest]", "pytest.ini")
        suite = script(source, "test_it.py")
        command = [sys.executable, "-m", "pytest", suite, f"--basetemp={tmp_path}/base", *options]
        env = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        )

    return run


@pytest.mark.slow
def test_marked_tests_under_xdist_with_junit_and_their_replay(run_pytest, cli, tmp_path):
    options = ["-n2", "--junitxml=out.xml", "--import-mode=importlib", "--strict-markers"]
    result = run_pytest(SUITE, *options, "--pgsim-seed=5")
    verdicts = {
        case.get("name"): "".join(f"{e.tag} {e.text}" for e in case if e.tag != "properties")
        for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    }
    assert verdicts.pop("test_arguments_arrive[2]") == "", result.stdout
    asserted = verdicts.pop("test_an_assertion_fails_whatever_is_expected")
    assert re.search(r"--- rank 1 ---\nTraceback.*\n.*test_it.py.*\n.*assert rank \+ 10", asserted)
    assert "assert (1 + 10) == 10" in asserted
    expected = {
        "test_never_fires": "failure the fault 'kill rank=0 step=9' never fired",
        "test_an_assertion_of_another_class_under_a_failing_clean_up": "rank 0: Mismatch: differs",
        "test_skips": "not today",
        "test_wrong_option": "failure pgsim: the marker has no option 'fault'",
        "test_no_size": "failure pgsim: world_size is missing",
        "test_wrong_fault": "unknown kind 'kil'",
        "test_live_argument[it]": "the argument 'lock' cannot be sent to the ranks",
        "test_method": "cannot run a unittest.TestCase",
        "test_no_marker": "the fixture 'rank' needs @pytest.mark.pgsim",
    }
    assert {name: text for name, text in expected.items() if text in verdicts[name]} == expected

    assert result.stdout.count("noise") < 50
    again = cli("replay", re.search(r"pgsim replay (\S+)", asserted)[1])
    assert "assert (1 + 10) == 10" in again.stderr and "as the first run did" in again.stderr


def test_a_suite_that_does_not_use_it_imports_nothing_more(run_pytest):
    result = run_pytest("""
        import sys

        def test_modules():
            loaded = [name for name in sys.modules if name.startswith(("torch", "pgsim"))]
            light = {"pgsim", "pgsim.base", "pgsim.base.default_folder", "pgsim.pytest_plugin"}
            assert set(loaded) == light
    """)
    assert result.returncode == 0, result.stdout


def test_same_compares_with_a_clean_run_that_has_files_of_its_own(run_pytest):
    result = run_pytest("""
        import pytest

        @pytest.mark.parametrize("resumes_from", ["done", "done + 1"])
        @pytest.mark.pgsim(1, faults="kill rank=0 io=open nth=2", restarts=1, same=r"total \\d+")
        def test_sum(resumes_from, tmp_path):
            import torch.distributed as dist
            dist.init_process_group("gloo")
            done = len(list(tmp_path.iterdir()))
            for step in range(eval(resumes_from) if done else 0, 4):
                (tmp_path / str(step)).write_text("")
            print("total", sum(int(path.name) for path in tmp_path.iterdir()))
    """)
    assert "1 failed, 1 passed" in result.stdout, result.stdout
    assert "not the clean run's: it printed 'total 5' for 'total 6'" in result.stdout

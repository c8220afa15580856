import os
import subprocess
import sys

from conftest import ROOT

RUNNER = [sys.executable, ROOT / "benchmarks" / "upstream" / "run.py", "c10d-nccl"]


def test_it_counts_what_ran_and_goes_on_after_a_crash(script, tmp_path):
    (tmp_path / "test" / "distributed").mkdir(parents=True)
    source = """
        import os, unittest

        class Cases(unittest.TestCase):
            def test_crashes(self): os._exit(3)
            def test_fails(self): self.fail("wrong")
            def test_passes(self): self.assertIn("PGSIM_DEVICES", os.environ)
            def test_skips(self): self.skipTest("no need")
    """
    script(source, "test/distributed/test_c10d_nccl.py")
    command = [*RUNNER, tmp_path, "--out", tmp_path / "logs"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "1 passed, 2 failed, 1 skipped: 33.3% of those that ran" in result.stdout, result.stderr
    assert result.returncode == 1


def test_a_suite_cannot_end_processes_by_name(script, tmp_path):
    (tmp_path / "test" / "distributed").mkdir(parents=True)
    source = """
        import subprocess, unittest

        class Cases(unittest.TestCase):
            def test_tidies_up(self):
                for tool in ("pkill", "killall"):
                    self.assertEqual(subprocess.call([tool]), 1)
    """
    script(source, "test/distributed/test_c10d_nccl.py")
    for tool in ("pkill", "killall"):  # They play the machine's own.
        (tmp_path / tool).write_text("#!/bin/sh\nexit 0\n")
        (tmp_path / tool).chmod(0o700)
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [*RUNNER, tmp_path, "--out", tmp_path / "logs"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert "1 passed, 0 failed" in result.stdout, result.stdout + result.stderr


def test_a_wrong_checkout_shows_what_is_expected(tmp_path):
    result = subprocess.run([*RUNNER, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "test/distributed/test_c10d_nccl.py" in result.stderr

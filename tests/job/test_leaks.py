"""Secrets stay out of reports, output stays bounded, and a hostile setting gives a plain answer."""

import dataclasses
import json
import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pgsim
from pgsim.base.secrets import Secrets
from pgsim.job.relay import OutputLog
from pgsim.report.summary import summarize

PGSIM = shlex.join([sys.executable, "-m", "pgsim"])
AS_RANK = ["env", "RANK=0", "WORLD_SIZE=1", sys.executable]


@given(
    st.sampled_from(
        [
            ["--hf-token", "{}"],
            ["--api_key={}"],
            ["--wandbApiKey", "{}"],
            ["MY_TOKEN={}"],
            ["db.password={}"],
            ["sh", "-c", "AWS_SECRET_ACCESS_KEY='{}' train --steps 3"],
            ["sh", "-c", "train --token {} | tee log"],
            ["--config", '{{"auth": "{}"}}'],
            ["--index", "https://me:{}@example.invalid/simple"],
            ["https://example.invalid/data?sig={}&part=1"],
            ["-H", "Authorization: Bearer {}"],
        ]
    ),
    st.from_regex(r"[A-Z][0-9][A-Za-z0-9_-]{6,20}", fullmatch=True),
)
def test_a_secret_is_found_however_the_command_gives_it(form, secret):
    command = ["train.py", *(word.format(secret) for word in form)]
    secrets = Secrets.of(command, {})
    assert secret not in " ".join(secrets.shown_command(command))
    assert secrets.hide(f"using {secret}!") == "using ***!"


def test_what_only_sounds_like_a_secret_stays():
    command = ["train.py", "--max-tokens", "512", "--tokenizer=gpt2", "--key-dim", "64"]
    environment = {"NCCL_IB_PKEY": "0x8001", "PWD": "/jobs", "TOKENIZERS_PARALLELISM": "false"}
    secrets = Secrets.of([*command, "--split-key", "train"], environment)
    assert secrets == Secrets() and secrets.shown_command(command) == command
    assert secrets.shown_environment(environment) == environment


def test_reports_hold_no_secret_and_a_replay_still_has_them(run_job, script, tmp_path):
    job = script("""
        import os, sys
        print(sys.argv, os.environ["TORCH_INDEX_URL"], os.environ["HF_TOKEN"])
        raise ValueError("x" * 170 + sys.argv[2])
    """)
    env = {"TORCH_INDEX_URL": "https://me:hush1@example.invalid", "HF_TOKEN": "hush2"}
    run = run_job(*AS_RANK, job, "--hf-token", "hush3" * 9, env=env)
    for name in ("report.json", "report.html", "trace.json", "plan.json", "job/setup.json"):
        assert "hush" not in (run.folder / name).read_text(), name
    assert "hush" not in summarize(run)
    private = run.folder / "job" / "private.json"
    assert private.stat().st_mode & 0o777 == 0o600
    assert pgsim.replay(run.folder, out=tmp_path / "again").output == run.output
    private.unlink()
    with pytest.raises(pgsim.UsageError, match=r"had a secret in '\*\*\*'"):
        pgsim.replay(run.folder)


@given(st.lists(st.binary(min_size=1, max_size=150), max_size=30))
def test_the_log_keeps_the_start_and_the_end(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "bounded.log"
    log, whole = OutputLog(path, kept_bytes=100), b"".join(pieces)
    for piece in pieces:
        log.write(piece)
    log.close()
    note = (
        b"\n[pgsim: %d bytes of output are left out here]\n" % log.dropped if log.dropped else b""
    )
    assert path.read_bytes() == whole[:100] + note + whole[100 + log.dropped :]
    assert path.stat().st_size <= 300


def test_a_flood_of_output_leaves_a_small_folder(run_job):
    flood = "print('first'); [print('x' * 99_999) for _ in range(1000)]; print('last')"
    run = run_job(*AS_RANK, "-c", flood)
    assert sum(file.stat().st_size for file in run.folder.rglob("*")) < 40 << 20
    for text in (run.output, run.ranks[0].output):
        assert text.startswith("first\n") and text.endswith("last\n") and "left out" in text
    assert "output.log lacks" in summarize(run)


def test_the_summary_of_many_attempts_is_short(markup_run):
    def repeated(items):
        return [dataclasses.replace(item, attempt=n) for n in range(1, 201) for item in items[:2]]

    findings = repeated(markup_run.diagnosis.findings)
    diagnosis = dataclasses.replace(markup_run.diagnosis, findings=findings)
    run = dataclasses.replace(markup_run, ranks=repeated(markup_run.ranks), diagnosis=diagnosis)
    assert len(summarize(run).splitlines()) < 35 and "attempt 200: " in summarize(run)


@pytest.mark.parametrize("streams", ["2>&-", "<&- >&- 2>&-", "2>&1 | true", ">/dev/full 2>&1"])
def test_streams_that_nobody_reads_change_no_status(tmp_path, streams):
    job = "sh -c 'echo out && echo err >&2'"
    line = f"set -o pipefail; {PGSIM} run --out run -- {job} {streams}"
    assert subprocess.run(["bash", "-c", line], cwd=tmp_path, check=False).returncode == 0
    assert sorted((tmp_path / "run" / "output.log").read_text().split()) == ["err", "out"]


def test_a_folder_whose_name_is_not_utf8(tmp_path, train_script):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "train.py").write_bytes(train_script.read_bytes())
    line = f"{PGSIM} run --fault 'raise rank=0 step=2' --expect failed --out run -n 1 train.py"
    result = subprocess.run(line, shell=True, cwd=folder, capture_output=True, check=False)
    assert result.returncode == 0 and b"diagnosis: rank 0 raised RuntimeError" in result.stderr
    assert pgsim.load(folder / "run").cwd == str(folder)


def test_a_job_that_removes_the_runs_folder(cli, script):
    job = script("""
        import shutil, torch, torch.distributed as dist
        shutil.rmtree("outputs")
        dist.init_process_group("nccl")
        dist.all_reduce(torch.ones(1, device="cuda"))
        dist.destroy_process_group()
    """)
    result = cli("run", "--out", "outputs/run", "-n", "1", job)
    assert result.returncode == 125 and "Traceback" not in result.stderr
    assert "the job completed" in result.stderr and "was removed while the job ran" in result.stderr


def test_a_disk_that_fills_breaks_the_run_but_not_the_job(cli, script, tmp_path):
    """A limit on the size of files stands in for it."""
    job = script("""
        import resource, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        dist.all_reduce(x := torch.ones(1, device="cuda"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        for _ in range(300):
            dist.all_reduce(x)
        dist.destroy_process_group()
    """)
    result = cli("run", "--out", "run", "-n", "1", job)
    assert result.returncode == 125 and "as on a full disk" in result.stderr, result.stderr
    assert json.loads((tmp_path / "run" / "report.json").read_text())["outcome"] == "completed"


def test_a_report_that_cannot_be_written_is_said_plainly(cli):
    result = cli("run", "--out", "run", "mkdir", "run/report.json.part")
    assert result.returncode == 125 and "Traceback" not in result.stderr
    assert "the job completed" in result.stderr and "could not be written" in result.stderr


def test_a_failed_tests_traceback_shows_no_secret(script, tmp_path):
    script(
        """
        import os, pgsim
        def test_it():
            pgsim.run(["false", "--token", os.environ["A"]], env={**os.environ}, expect="completed")
        """,
        "test_it.py",
    )
    command = [sys.executable, "-m", "pytest", "-vv", "--showlocals", "--tb=long", "test_it.py"]
    env = {"A": "Zq81Xw73", "MY_TOKEN": "Zq81Yv62", **os.environ}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "RunError" in result.stdout and "Zq81" not in result.stdout

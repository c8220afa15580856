import re
import sys

import pytest
from typer.testing import CliRunner

import pgsim
from pgsim.cli.commands import app
from pgsim.faults.catalogue import KINDS
from pgsim.faults.keys import TRIGGER_KEYS

STARTS = ["--", "touch", "started"]


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["--fault", "hang rnak=1", *STARTS], ["rnak", "rank"]),
        (["--plan", "missing.yaml", *STARTS], ["missing.yaml", "No such file"]),
        (["--plan", ".", *STARTS], ["Is a directory"]),
        (["--plan", "a", "--plan", "b", *STARTS], ["given 2 times"]),
        (["--device", "tpu", *STARTS], ["'tpu'", "cuda"]),
        (["--devices", "0", *STARTS], ["devices is '0'", "1 to 127"]),
        (["--device-memory", "8", *STARTS], ["'8'", "8GiB"]),
        (["--expect", "fail", *STARTS], ["'fail'", "completed, failed, hung"]),
        (["--seed", "-1", *STARTS], ["seed is '-1'"]),
        (["--clock", "fast", *STARTS], ["'fast'", "skip, real"]),
        (["--deadline", "soon", *STARTS], ["deadline is 'soon'", "10m"]),
        (["--out", __file__, *STARTS], ["not a folder"]),
        (["--hosts", "0", *STARTS], ["hosts is '0'", "1 to 64"]),
        (["--mismatch", "error", *STARTS], ["'error'", "hang, corrupt"]),
        (["--send-buffer", "1GiB", *STARTS], ["'1GiB'", "0 to 64MiB"]),
        (["--device", "cpu", "--mismatch", "hang", *STARTS], ["--mismatch is for simulated"]),
        (["--device", "cpu", "--fault", "oom rank=0", *STARTS], ["oom cannot be given on cpu"]),
        (["--fault", "uce rank=0", *STARTS], ["uce cannot be given on cuda", "--device npu"]),
        (["--fault", "kill rank=0 for=1s", *STARTS], ["kill with for=1s cannot"]),
        (["--hardware", "--fault", "init_error rank=0", *STARTS], ["given on hardware"]),
        (["--hardware", "--fault", "device_error rank=0", *STARTS], ["code=ecc cannot"]),
        (["--hardware", "--hosts", "2", *STARTS], ["hosts is 2; expected 1"]),
        (["--hosts", "3", "-n", "2", __file__], ["hosts is 3, but the job has 2 ranks"]),
        (["--falt", "x", *STARTS], ["--falt"]),
        (["-n", "0", __file__], ["-n is '0'"]),
        (["-n", "2", "missing.py"], ["'missing.py' does not exist"]),
        (["-n", "2", "--fault", "kill rank=2", __file__], ["rank is 2", "from 0 to 1"]),
        (["no-such-program"], ["'no-such-program' is not a program"]),
        (["-n", "2", __file__, "--fault=kill rank=1"], ["--fault comes after", "write --"]),
        (["-m", "json.tool"], ["-m needs -n"]),
        (["-n", "2", "-m", "a/b"], ["the module is 'a/b'"]),
        (["-n", "2", "-m", "nowhere.train"], ["'nowhere' is not in"]),
        (["--allow-unsimulated", "", *STARTS], ["allow unsimulated is ''"]),
        ([], ["COMMAND"]),
    ],
)
def test_bad_usage_is_refused_before_anything_starts(tmp_path, monkeypatch, arguments, parts):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PGSIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "argv", ["pgsim", "run", *arguments])
    result = CliRunner().invoke(app, sys.argv[1:])
    assert isinstance(result.exception, pgsim.UsageError) or result.exit_code == 2
    assert [part for part in parts if part not in f"{result.exception}{result.output}"] == []
    assert list(tmp_path.iterdir()) == []


def test_bad_usage_exits_2_with_no_traceback(cli, tmp_path):
    result = cli("run", "--hosts", "many", *STARTS)
    assert result.returncode == 2 and list(tmp_path.iterdir()) == []
    assert result.stderr == "pgsim: hosts is 'many'; expected a whole number from 1 to 64\n"


def test_the_summary_does_not_let_a_spec_drive_the_terminal(cli):
    result = cli("run", "--fault", "kill\rrank=0", "true", text=False)
    assert rb"'kill\rrank=0' never fired" in result.stderr


def test_faults_lists_every_kind_and_key(cli):
    listing = cli("faults").stdout
    assert all(kind in listing for kind in KINDS)
    assert all(f"{key.name}={key.example}" in listing for key in TRIGGER_KEYS)


@pytest.mark.every_device
def test_doctor_tries_a_collective(cli):
    result = cli("doctor")
    assert result.returncode == 0, result.stdout
    assert "a test collective works" in result.stdout
    assert re.search(r"symbols .* \d\d+ are simulated, and \d\d+ fail by name", result.stdout)

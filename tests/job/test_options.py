import dataclasses
import json
import re

import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

import pgsim
from pgsim.job.options import DECLARATIONS, JobOptions

GIVEN = {
    "world_size": st.integers(1, 1024),
    "hardware": st.booleans(),
    "send_buffer": st.sampled_from([0, "1KiB", "2 mb"]),
    "deadline": st.sampled_from([0.5, 90, "1h30m"]),
    "allow_unsimulated": st.sampled_from(["one", ("one", " two ")]),
}
CHOSEN = {
    "races": st.just("off"),
    "device": st.just("cuda"),
    "hosts": st.just(2),
    "clock": st.just("real"),
}


@given(st.fixed_dictionaries(CHOSEN, optional=GIVEN))
def test_options_come_back_from_a_report_as_they_went_in(given):
    stored = json.loads(json.dumps(JobOptions.parse(given).as_json()))
    assert JobOptions.parse(stored).as_json() == stored


@pytest.mark.parametrize("command", ["run", "explore"])
def test_each_command_takes_every_option(cli, command):
    listed = re.findall(r"^  (-[\w-]+)", cli(command, "--help").stdout, re.MULTILINE)
    assert {option.flag for option in DECLARATIONS.values()} <= set(listed)


def test_every_option_is_documented():
    page = (ROOT / "docs" / "running.md").read_text()
    assert [option.flag for option in DECLARATIONS.values() if f"`{option.flag}" not in page] == []


def test_the_report_has_every_option(run_job):
    names = {field.name for field in dataclasses.fields(JobOptions)}
    assert run_job("true").options.keys() == {*names, "expect"}


def test_a_misspelt_keyword_gets_the_choices():
    with pytest.raises(pgsim.UsageError, match=r"no option 'host'; .*Did you mean hosts\?"):
        pgsim.run(["true"], host=2)

"""Random programs run under the preloaded library, lose power, and are compared with a model."""

import json
import os
import random
import subprocess
import sys
import time

import pytest

from pgsim.native.build import ensure_built
from pgsim.rank.effects.storage.loss import PowerLoss
from pgsim.record.folder import RunFolder
from pgsim.record.state import create_state

NAMES = ["a", "b", "c", "d/a", "d/b", "e/a"]
RUNNER = """
import json, os, sys
for call, *arguments in json.loads(sys.argv[1]):
    if call in ("write", "sync"):
        file = os.open(arguments[0], os.O_WRONLY | os.O_CREAT if call == "write" else os.O_RDONLY)
        os.pwrite(file, arguments[2].encode(), arguments[1]) if call == "write" else os.fsync(file)
        os.close(file)
    else:
        getattr(os, call)(*arguments)
"""


class File:
    def __init__(self, text=""):
        self.now = self.synced = text


def draw_program(draw, files, *, syncs):
    """Changes `files` as the program will."""
    program = []
    for _ in range(draw.randint(1, 25)):
        name, other = draw.sample(NAMES, 2)
        call = draw.choice(["write", "write", "rename", "unlink", *["sync"] * syncs])
        if call == "write":
            file = files.setdefault(name, File())
            at, text = draw.randint(0, len(file.now)), draw.choice("xyz") * draw.randint(1, 6)
            file.now = file.now[:at] + text + file.now[at + len(text) :]
            program.append([call, name, at, text])
        elif name in files:
            program.append([call, name, other] if call == "rename" else [call, name])
            if call == "sync":
                files[name].synced = files[name].now
            elif call == "rename":
                files[other] = files.pop(name)
            else:
                del files[name]
    return program


def tree_of(folder):
    paths = filter(lambda path: path.is_file(), folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_text() for path in paths}


@pytest.fixture
def after_a_loss(tmp_path):
    """Returns the files that are left."""
    preload = ensure_built().preload

    def run(name, before, program, lose):
        folder = RunFolder(tmp_path.resolve() / name)
        for made in (folder.job, folder.scratch / "d", folder.scratch / "e"):
            made.mkdir(parents=True)
        create_state(folder)
        for path, text in before.items():
            (folder.scratch / path).write_text(text)
        settings = f"3 1 0 0 0 0 1000 0\n+{folder.scratch}/\n-{folder.job}/"
        variables = {"LD_PRELOAD": preload, "PGSIM_JOB": folder.job, "PGSIM_FILES": settings}
        command = [sys.executable, "-I", "-S", "-c", RUNNER, json.dumps(program)]
        subprocess.run(command, cwd=folder.scratch, env={**os.environ, **variables}, check=True)
        PowerLoss(folder, [str(folder.scratch)], lose, salt=len(program)).strike(
            [0], time.monotonic_ns()
        )
        return tree_of(folder.scratch)

    return run


@pytest.mark.parametrize("lose", ["data", "all", "random"])
def test_a_loss_leaves_what_the_model_says(after_a_loss, lose):
    for seed in range(25):
        draw = random.Random(seed)
        before = {name: f"old {name}" for name in draw.sample(NAMES, 3)}
        files = {name: File(text) for name, text in before.items()}
        program = draw_program(draw, files, syncs=lose != "all")
        expected = {name: file.synced for name, file in files.items()} if lose == "data" else before
        if lose == "random":
            program += [["sync", name] for name in (*files, ".", "d", "e")]
            expected = {name: file.now for name, file in files.items()}
        assert after_a_loss(str(seed), before, program, lose) == expected, program


def test_a_change_to_a_folder_lasts_once_that_folder_is_synced(after_a_loss):
    save = [["write", "d/part", 0, "new"], ["sync", "d/part"], ["rename", "d/part", "d/a"]]
    before = {"d/a": "old"}
    assert after_a_loss("other", before, [*save, ["sync", "e"]], "all") == {
        **before,
        "d/part": "new",
    }
    assert after_a_loss("own", before, [*save, ["sync", "d"]], "all") == {"d/a": "new"}


def test_a_seeded_loss_may_drop_tear_blank_or_keep_data(after_a_loss):
    names = [f"file{number}" for number in range(40)]
    program = [*(["write", name, 0, "0123456789"] for name in names), ["sync", "."]]
    left = after_a_loss("first", {}, program, "random")
    assert left == after_a_loss("second", {}, program, "random")
    assert {"", "\0" * 10, "0123456789"} < set(left.values())
    assert all("0123456789".startswith(text.strip("\0")) for text in left.values())

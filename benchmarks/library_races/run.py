"""Looks for known races in released libraries, and prints the tables of docs/races.md.

run.py [WORD] runs the rows that hold WORD. `make library-races` sets up what they depend on. Each
release is installed by itself into pgsim's cache folder. Exits 1 if a row is not as documented.
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import platformdirs

import pgsim

JOBS = Path(__file__).resolve().with_name("jobs.py")
RELEASES = Path(platformdirs.user_cache_dir("pgsim-libraries"))


@dataclass(frozen=True)
class Bug:
    fix: str
    package: str
    has_it: str
    lacks_it: str
    job: str
    first: str
    second: str
    """With `first`, the functions that the two accesses are made in."""
    ranks: int = 2


_FILL = "reduce_independent_p_g_buckets_and_remove_grads"
_REDUCE = "reduce_ipg_grads"
BUGS = [
    Bug(
        "trl#7195",
        "trl",
        "1.13.0",
        "1.14.0",
        "offload_on_a_side_stream",
        "forward",
        "pack_tensor",
        1,
    ),
    Bug("DeepSpeed#5606", "deepspeed", "0.14.2", "0.14.3", "zero2_of_2024", _REDUCE, _FILL),
    Bug("DeepSpeed#7805", "deepspeed", "0.17.4", "0.18.5", "zero2", _REDUCE, _FILL),
    Bug(
        "DeepSpeed#7898",
        "deepspeed",
        "0.18.7",
        "0.18.8",
        "zero3_on_a_side_stream",
        "backward",
        "__add_grad_to_ipg_bucket",
    ),
    Bug(
        "DeepSpeed#7965",
        "deepspeed",
        "0.18.9",
        "0.19.0",
        "zero2_with_layers_larger_than_a_bucket",
        _REDUCE,
        "backward",
    ),
    Bug(
        "DeepSpeed#8080",
        "deepspeed",
        "0.19.2",
        "0.19.3",
        "zero2_on_two_streams",
        _FILL,
        "average_tensor",
    ),
    Bug(
        "Megatron-LM#3693",
        "megatron-core",
        "0.16.1",
        "0.17.0",
        "megatron_on_a_side_stream",
        "start_grad_sync",
        "_coalescing_manager",
        4,
    ),
]
# Each job, its ranks, and whether it races with the installed releases.
TODAY = [
    ("hsdp_with_offload", 4, False),
    ("hsdp_with_offload_and_no_hold", 4, True),
    ("fsdp_with_offload_and_a_hook", 2, True),
    ("lightning_ddp", 2, True),
    ("zero2", 2, False),
    ("zero2_on_two_streams", 2, True),
]


def installed(package: str, version: str) -> Path:
    folder = RELEASES / f"{package}-{version}"
    if not folder.exists():
        # Megatron 0.17 asks for Python 3.12, but the parts that run here do not need it.
        options = ["--quiet", "--no-deps", "--no-compile", "--ignore-requires-python"]
        if package == "megatron-core":
            options += ["--python-version=3.12", "--only-binary=:all:"]
        pip = [sys.executable, "-m", "pip", "install", *options, f"--target={folder}"]
        subprocess.run([*pip, f"{package}=={version}"], check=True)
    return folder


def run(job: str, ranks: int, *options: str, release: Path | None = None) -> tuple[pgsim.Run, str]:
    """The result and the output, as the run's folder is gone."""
    env = {**os.environ, "PYTHONPATH": str(release)} if release else None
    with tempfile.TemporaryDirectory() as out:
        result = pgsim.run([JOBS, job, *options], world_size=ranks, out=out, env=env, check=False)
        if result.errors or (result.outcome != "completed" and "sanitizer" not in options):
            sys.exit(f"{result.output[-3000:]}\n{job} {result.outcome}: {result.errors}")
        return result, result.output


def is_in(function: str, stack: list[str]) -> bool:
    return any(frame.endswith(f" in {function}") for frame in stack)


def finds(bug: Bug, release: Path) -> tuple[bool, int]:
    """Whether pgsim finds that very race, and how many others it finds."""
    races = run(bug.job, bug.ranks, release=release)[0].races
    own = [
        r for r in races if is_in(bug.first, r.first.stack) and is_in(bug.second, r.second.stack)
    ]
    return bool(own), len(races) - len(own)


def ask_sanitizer(bug: Bug, release: Path) -> str:
    result, output = run(bug.job, bug.ranks, "sanitizer", release=release)
    if "CUDASanitizerErrors" in output:
        return "an error"
    return "nothing" if result.outcome == "completed" else "cannot run"


def check_bug(bug: Bug) -> bool:
    before, after = (installed(bug.package, version) for version in (bug.has_it, bug.lacks_it))
    (is_found, _), (remains, others) = finds(bug, before), finds(bug, after)
    cells = [
        bug.fix,
        f"{bug.has_it}: {'found' if is_found else 'MISSED'}",
        f"{bug.lacks_it}: {'STILL THERE' if remains else 'gone'}, {others} others",
        f"sanitizer: {ask_sanitizer(bug, before)}, then {ask_sanitizer(bug, after)}",
    ]
    print(" | ".join(cells), flush=True)
    return is_found and not remains


def check_today(job: str, ranks: int, should_race: bool) -> bool:
    """A race is true if a stream that is held up changes the job's values."""
    (result, on_time), (_, late) = run(job, ranks), run(job, ranks, "late")
    values = [sorted(re.findall(r"rank \d+ has values \d+", text)) for text in (on_time, late)]
    differ = values[0] != values[1]
    delay = "changes its values" if differ else "changes nothing"
    known = sum("known race" in note for note in result.notes)
    races = len(result.races) + known
    print(f"{job} | {races} races, {known} known | a late stream {delay}", flush=True)
    return bool(values[0]) and bool(races) == should_race == differ


def main(word: str = "") -> int:
    results = [check_bug(bug) for bug in BUGS if word in bug.fix]
    results += [check_today(*row) for row in TODAY if word in row[0]]
    print(f"{sum(results)} of {len(results)} are as documented")
    return not (results and all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

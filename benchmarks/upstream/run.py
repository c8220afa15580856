"""Runs an upstream test suite on simulated devices, and counts what passed, failed and was skipped.

It fetches nothing: give it a checkout. docs/compatibility.md has the suites and their figures.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from worker import RESTART, save

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Suite:
    device: str
    source: str = ""
    files: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    env: dict[str, dict[str, str]] = field(default_factory=dict)
    tier_a: list[str] = field(default_factory=list)


def modules_of(suite: Suite, checkout: Path) -> Iterator[tuple[str, Path]]:
    """Each module's name, and the folder to import it from."""
    yield from ((module, HERE) for module in suite.modules)
    for file in (file for pattern in suite.files for file in sorted(checkout.glob(pattern))):
        root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
        yield ".".join(file.relative_to(root).with_suffix("").parts), root


def gist(reason: str) -> str:
    """The last exception, or else the last line."""
    exceptions = re.findall(r"^[\w.]+Error: \S.*", reason, re.MULTILINE)
    return (exceptions or reason.strip().splitlines() or [""])[-1][:160]


class Results:
    """The folder in which workers leave a log, and then a result, for each test."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seen: dict[str, dict[str, str]] = {}

    def show_new(self) -> bool:
        count = len(self.seen)
        for file in sorted(self.folder.glob("*.json")):
            if file.stem not in self.seen and (text := file.read_text()):
                result = self.seen[file.stem] = json.loads(text)
                line = f"{result['outcome']:8}{file.stem}  {gist(result['reason'])}"
                print(line.rstrip(), flush=True)
        return len(self.seen) > count

    def unfinished(self) -> list[Path]:
        return [log for log in self.folder.glob("*.log") if not log.with_suffix(".json").exists()]

    def fail_unfinished(self, reason: str) -> bool:
        for log in (logs := self.unfinished()):
            save(log, "failed", reason)
        return bool(logs)


def prepare_scratch(scratch: Path, env: dict[str, str]) -> dict[str, str]:
    """Fills the folder that tests run in, and returns their environment."""
    (scratch / "barrier").mkdir()  # torch_npu's test_distributed.py expects it in TEMP_DIR.
    # Another of its tests tidies up with pkill, which would end the user's other jobs too.
    (tools := scratch / "bin").mkdir()
    for name in ("pkill", "killall"):
        (tools / name).write_text("#!/bin/sh\nexit 1\n")  # The status for "nothing matched".
        (tools / name).chmod(0o700)
    return {**env, "PATH": os.pathsep.join([str(tools), *os.get_exec_path(env)])}


def run_worker(command: list[str], env: dict[str, str], results: Results, limit: float) -> str:
    """Returns why it ended early, if it did."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        (results.folder / "pgsim.txt").open("a") as log,
        subprocess.Popen(
            command,
            cwd=scratch,
            env=prepare_scratch(Path(scratch), env),
            stdout=log,
            stderr=log,
        ) as job,
    ):
        deadline = time.monotonic() + limit
        while job.poll() is None:
            if results.show_new():
                deadline = time.monotonic() + limit
            if time.monotonic() > deadline:
                job.terminate()
                return f"it took more than {limit:g} s of real time"
            time.sleep(0.5)
        # A refused call fails its own test, so the status that counts is the worker's.
        reports = [json.loads(path.read_text()) for path in Path(scratch).glob("run/report.json")]
    status = next((r["command_exit_code"] for r in reports if r["unsimulated"]), job.returncode)
    return f"its job ended with status {status}" if status else ""


def run_module(
    suite: Suite, module: str, root: Path, options: argparse.Namespace, results: Results
) -> None:
    patterns = suite.tier_a if options.tier_a else [f"*{word}*" for word in options.k or [""]]
    folders = [root, *(options.checkout / folder for folder in suite.path)]
    path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))
    env = {"OMP_NUM_THREADS": "1", **suite.env.get(module, {}), **os.environ, "PYTHONPATH": path}
    command = [sys.executable, "-m", "pgsim", "run", "--out", "run", "--device", suite.device]
    # Some tests race on purpose, and each is judged by its own assertions.
    command += ["--races", "report"]
    command += ["--devices", str(options.devices), "--", sys.executable, str(HERE / "worker.py")]
    command += [str(results.folder), module, "fork" if options.fork else "spawn", *patterns]
    while reason := run_worker(command, env, results, options.limit):
        if reason.endswith(f"status {RESTART}"):
            for log in results.unfinished():
                log.unlink()
        elif not results.fail_unfinished(reason):
            log = results.folder / f"{module.rpartition('.')[2]}.job.log"
            save(log, "failed", f"{reason}, outside any test; see pgsim.txt")
            break
    results.show_new()


def parse_options(suites: dict[str, Suite]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("checkout", nargs="?", type=lambda text: Path(text).resolve())
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--tier-a", action="store_true", help="only the tests about faults")
    choice.add_argument("-k", action="append", metavar="WORD", help="only Class.test with WORD")
    parser.add_argument("--module", default="", metavar="WORD", help="only modules with WORD")
    parser.add_argument("--fork", action="store_true", help="fork ranks after one import of torch")
    parser.add_argument("--devices", type=int, default=4, help="default: 4")
    parser.add_argument("--limit", type=float, default=300, help="real seconds for one test")
    parser.add_argument("--out", type=Path, help="for the logs; a run resumes from those it finds")
    options = parser.parse_args()
    suite = suites[options.suite]
    if suite.files and not (options.checkout and any(options.checkout.glob(suite.files[0]))):
        parser.error(
            f"checkout is {options.checkout}; expected one of {suite.source}, with {suite.files[0]}"
        )
    if options.tier_a and not suite.tier_a:
        parser.error(f"{options.suite} has no tier A tests")
    return options


def main() -> int:
    listed = yaml.safe_load((HERE / "suites.yaml").read_text())
    suites = {name: Suite(**fields) for name, fields in listed.items()}
    options = parse_options(suites)
    results = Results((options.out or Path(tempfile.mkdtemp(prefix="upstream-"))).resolve())
    results.folder.mkdir(parents=True, exist_ok=True)
    results.fail_unfinished("an earlier run was interrupted in it")
    for module, root in modules_of(suites[options.suite], options.checkout):
        if options.module in module:
            run_module(suites[options.suite], module, root, options, results)
    counts = collections.Counter(result["outcome"] for result in results.seen.values())
    ran = counts["passed"] + counts["failed"]
    share = f"{counts['passed'] / ran:.1%} of those that ran" if ran else "nothing ran"
    print(
        f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped: "
        f"{share}. The logs are in {results.folder}"
    )
    return int(not ran or counts["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())

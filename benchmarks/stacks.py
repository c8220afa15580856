"""Runs the recipes in docs/stacks.md, and checks that each recovers to its clean run's weights.

stacks.py [WORD] runs those of this environment that hold WORD. `make stacks` runs all.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from pgsim.native.installation import choose_vendor, find_torch
from pgsim.vendors.cuda import NEWEST_TESTED_TORCH

ROOT = Path(__file__).resolve().parent.parent


def run(options: list[str]) -> tuple[set[str], str]:
    """The weights of each rank, and the output."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pgsim", "run", "--out", folder, *options]
        env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        done = subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, check=False
        )
    weights = set() if done.returncode else set(re.findall(r"\[\d+\] weights \w+", done.stdout))
    return weights, done.stdout + done.stderr


def recovers(options: list[str]) -> bool:
    place = options.index("--fault")
    clean, clean_output = run(options[:place] + options[place + 2 :])
    weights, output = run(options)
    is_right = bool(clean) and weights == clean and "resumed" in output
    print("ok  " if is_right else "FAIL", shlex.join(options), flush=True)
    if not is_right:
        print(f"clean: {sorted(clean)}\n{(output if clean else clean_output)[-3000:]}")
    return is_right


def environment_for(recipe: str) -> str:
    return "npu" if "--device npu" in recipe else "newest" if "torchtitan" in recipe else "cuda"


def main(word: str = "") -> int:
    is_newest = find_torch().version.startswith(NEWEST_TESTED_TORCH)
    here = "newest" if is_newest else choose_vendor(None).device
    recipes = re.findall(
        r"^pgsim run (.*)$", (ROOT / "docs" / "stacks.md").read_text(), re.MULTILINE
    )
    results = [
        recovers(shlex.split(recipe))
        for recipe in recipes
        if word in recipe and environment_for(recipe) == here
    ]
    print(f"{sum(results)} of {len(results)} recover to the clean run's weights")
    return not (results and all(results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

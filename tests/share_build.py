"""Puts the libraries that were built for ctest into pgsim's cache, for pytest to use."""

import shutil
import sys
import tempfile
from pathlib import Path

from pgsim.native import build, toolchain
from pgsim.native.installation import find_torch

target = build.locate(find_torch(), toolchain.find_compiler()).torch_folder
if not target.exists():
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        shutil.copytree(sys.argv[1], Path(scratch, "lib"), symlinks=True).rename(target)

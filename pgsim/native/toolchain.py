"""Finds the tools that the first-use build needs."""

import contextlib
import importlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from pgsim.base.errors import PgsimError
from pgsim.vendors.vendor import pip_install

_COMPILER_FIX = "sudo apt-get install g++ (or dnf install gcc-c++), or set CXX to a C++20 compiler"
_FOLDER_ATTRIBUTES = {"cmake": "CMAKE_BIN_DIR", "ninja": "BIN_DIR"}


class Compiler(NamedTuple):
    command: str
    version: str


def find_compiler() -> Compiler:
    named = os.environ.get("CXX", "").strip()
    for candidate in [named] if named else ["c++", "g++", "clang++"]:
        try:
            answer = subprocess.run(
                [*shlex.split(candidate), "--version"], capture_output=True, text=True, check=True
            )
        except (OSError, ValueError, subprocess.CalledProcessError):
            continue
        return Compiler(candidate, answer.stdout.partition("\n")[0])
    problem = f"CXX is {named!r}, which does not run" if named else "none is on PATH"
    raise PgsimError(f"a C++ compiler is needed, but {problem}. Fix: {_COMPILER_FIX}")


def find_tool(name: str) -> str:
    """Prefers the copy that pip installed with pgsim."""
    folders = [os.environ.get("PATH", os.defpath)]
    with contextlib.suppress(ImportError, AttributeError):
        folders.insert(0, getattr(importlib.import_module(name), _FOLDER_ATTRIBUTES[name]))
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    raise PgsimError(f"{name} is not installed. Fix: {pip_install(name)}")


def find_python_header() -> Path:
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        package = f"python{sys.version_info.major}.{sys.version_info.minor}-dev"
        raise PgsimError(f"the header {header} is missing. Fix: sudo apt-get install {package}")
    return header

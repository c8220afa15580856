"""Builds what depends on the user's torch, once, into a cache.

A build happens in a scratch folder and is renamed into place.
"""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

from pgsim.base.errors import PgsimError
from pgsim.base.locks import locked_folder
from pgsim.base.paths import PACKAGE_FOLDER
from pgsim.base.process_tree import ProcessTree
from pgsim.native import pruning, toolchain
from pgsim.native.installation import Torch, describe_for_cmake, find_torch, header_versions
from pgsim.native.libraries import Libraries

_PACKAGE = PACKAGE_FOLDER.resolve()
# A wheel carries the C++ sources and the libraries that need no torch. A checkout builds both.
_IN_WHEEL = (_PACKAGE / "_source").is_dir()
_SOURCE = _PACKAGE / "_source" if _IN_WHEEL else _PACKAGE.parent
_PREBUILT = _PACKAGE / "_lib" if _IN_WHEEL else None
_SCRATCH_PREFIX = "building-"
# Each of the compilers that read torch's headers takes about a gigabyte.
_MAX_COMPILERS = 4


class _BuildError(Exception):
    """Holds what the tools said."""


def cache_folder() -> Path:
    return Path(os.environ.get("PGSIM_CACHE") or platformdirs.user_cache_dir("pgsim")).absolute()


def locate(torch: Torch, compiler: toolchain.Compiler) -> Libraries:
    """Where the libraries for this torch and compiler are, or will be."""
    digest = hashlib.sha256()
    digest.update(repr((torch.identity, compiler.version, _IN_WHEEL)).encode())
    # With a header missing there is no such build, and an attempt at one says what to install.
    with contextlib.suppress(PgsimError):
        digest.update(b"\0".join(header_versions(torch)))
    for pattern in ("CMakeLists.txt", "cmake/**/*.cmake", "csrc/**/*.cpp", "csrc/**/*.h"):
        for source in sorted(_SOURCE.glob(pattern)):
            digest.update(bytes(source.relative_to(_SOURCE)) + b"\0" + source.read_bytes() + b"\0")
    folder = cache_folder() / f"{torch.device}-{digest.hexdigest()[:16]}"
    return Libraries(torch.device, _PREBUILT or folder, folder)


def is_built(libraries: Libraries) -> bool:
    return all(part.exists() for part in libraries.all)


def ensure_built(device: str | None = None) -> Libraries:
    torch, compiler = find_torch(device), toolchain.find_compiler()
    libraries = locate(torch, compiler)
    pruning.keep_while_running(libraries.torch_folder)
    if is_built(libraries):
        return libraries
    options = _cmake_options(torch)
    try:
        with locked_folder(libraries.torch_folder.parent, _say_waiting):
            if not is_built(libraries):
                _say(f"building the simulator for torch {torch.version}; this happens once")
                if torch.warning:
                    _say(f"warning: {torch.warning}")
                pruning.remove_unused(libraries.torch_folder.parent)
                _build(libraries.torch_folder, options, compiler)
            pruning.keep_while_running(libraries.torch_folder)
    except OSError as error:
        raise PgsimError(
            f"cannot build in {cache_folder()}: {error.strerror}. "
            "Fix: set PGSIM_CACHE to a folder that you can write to"
        ) from None
    except _BuildError as error:
        cause = "It needs GCC 11, Clang 16 or newer; `pgsim doctor` shows what was found."
        if torch.warning:
            cause = (
                f"The likely cause is that {torch.warning}. Fix: {torch.vendor.get_tested_wheels}"
            )
        raise PgsimError(f"the build failed. {cause}\n{error}") from None
    return libraries


def _say(message: str) -> None:
    print(f"pgsim: {message}", file=sys.stderr, flush=True)


def _cmake_options(torch: Torch) -> list[str]:
    """Also checks that everything needed is there, before any of it is compiled."""
    toolchain.find_python_header()
    toolchain.find_tool("cmake")
    settings = {
        "PGSIM_INSTALLATION": describe_for_cmake(torch),
        "PGSIM_PREBUILT": _PREBUILT or "",
        "PGSIM_WITH_TESTS": "OFF",
        "Python_EXECUTABLE": sys.executable,
        "CMAKE_MAKE_PROGRAM": toolchain.find_tool("ninja"),
    }
    return ["-GNinja", *(f"-D{name}={value}" for name, value in settings.items())]


def _say_waiting() -> None:
    _say("waiting for another process to finish building the simulator")


def _build(target: Path, options: list[str], compiler: toolchain.Compiler) -> None:
    for abandoned in target.parent.glob(f"{_SCRATCH_PREFIX}{target.name}-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    started = time.monotonic()
    cmake = toolchain.find_tool("cmake")
    jobs = min(len(os.sched_getaffinity(0)), _MAX_COMPILERS)
    prefix = f"{_SCRATCH_PREFIX}{target.name}-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as scratch:
        environment = {
            **os.environ,
            "CXX": compiler.command,
            "NINJA_STATUS": "[%f/%t] ",
            "TMPDIR": scratch,
        }

        def run(command: list[str], on_line: Callable[[str], None]) -> None:
            _run_tool(command, environment, Path(scratch), on_line)

        run([cmake, "-S", str(_SOURCE), "-B", scratch, *options], lambda line: None)
        run([cmake, "--build", scratch, "-j", str(jobs)], lambda line: _show(line, started))
        shutil.rmtree(target, ignore_errors=True)
        Path(scratch, "lib").rename(target)


def _show(line: str, started: float) -> None:
    if step := re.match(r"\[(\d+)/(\d+)\] (Building|Linking)", line):
        _say(f"built {step[1]} of {step[2]} parts ({time.monotonic() - started:.0f} s)")


def _run_tool(
    command: list[str], environment: dict[str, str], scratch: Path, on_line: Callable[[str], None]
) -> None:
    lines = []
    reader, writer = os.pipe()
    with (
        open(reader, errors="replace") as output,
        ProcessTree(
            command, environment, (subprocess.DEVNULL, writer, writer), scratch=scratch
        ) as tree,
    ):
        os.close(writer)
        for line in output:
            lines.append(line)
            on_line(line)
        status = tree.wait()
    if status != 0:
        reasons = [line for line in lines if "error" in line.lower()][:10] or lines[-20:]
        raise _BuildError("".join(reasons).rstrip())

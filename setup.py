"""Builds the parts of pgsim that need no torch, and ships the sources of those that do."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


class BuildWithCore(build_py):
    def run(self) -> None:
        super().run()
        # An editable install builds everything on first use, so that it follows the sources.
        if not self.editable_mode:
            package = Path(self.build_lib, "pgsim")
            for stale in ("_source", "_lib"):
                shutil.rmtree(package / stale, ignore_errors=True)
            copy_sources(package / "_source")
            build_core(package / "_lib")


def copy_sources(target: Path) -> None:
    for folder in ("csrc", "cmake"):
        shutil.copytree(ROOT / folder, target / folder)
    shutil.copy(ROOT / "CMakeLists.txt", target)


def build_core(target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["-GNinja", "-DPGSIM_WITH_TORCH=OFF", "-DPGSIM_WITH_TESTS=OFF"]
        if subprocess.run(["cmake", "-S", ROOT, "-B", scratch, *options], check=False).returncode:
            raise SystemExit("pgsim needs a C++20 compiler. Fix: sudo apt-get install g++")
        subprocess.run(["cmake", "--build", scratch], check=True)
        shutil.copytree(Path(scratch, "lib"), target)


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The libraries in the wheel do not use Python's C interface."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_py": BuildWithCore, "bdist_wheel": WheelForAnyPython},
)

"""The first-use build and the packages."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from conftest import ROOT

from pgsim import PgsimError
from pgsim.native import build, pruning, toolchain
from pgsim.native.build import ensure_built
from pgsim.native.installation import Torch, find_vendor_headers, read_wheel, torch_for
from pgsim.native.symbols import Imports, compare_symbols
from pgsim.vendors import vendor_of
from pgsim.vendors.vendor import Wheel


def cuda_torch(folder, version):
    return Torch(vendor_of("cuda"), Wheel(folder, {"__version__": version, "cuda": "13.0"}))


def test_a_later_run_builds_nothing(cli):
    result = cli("build")
    assert (result.returncode, result.stderr) == (0, "")
    assert Path(result.stdout.strip(), "libcuda.so.1").exists()


@pytest.mark.parametrize(("command", "status"), [("build", 125), ("demo", 125), ("doctor", 1)])
def test_a_missing_compiler_gets_the_fix(cli, command, status):
    result = cli(command, env={"CXX": "/no/compiler"})
    assert result.returncode == status
    assert "'/no/compiler', which does not run. Fix: sudo apt-get" in result.stdout + result.stderr


def test_a_cpu_build_of_torch_gets_the_fix(tmp_path):
    (tmp_path / "version.py").write_text("__version__ = '2.13.0+cpu'\ncuda: Optional[str] = None\n")
    with pytest.raises(PgsimError, match=r"2\.13\.0\+cpu is not a CUDA build.*Fix: .*pip install"):
        torch_for(vendor_of("cuda"), {"torch": read_wheel(tmp_path)})


def test_a_cuda_build_beside_torch_npu_gets_the_fix(tmp_path):
    (tmp_path / "version.py").write_text("__version__ = '2.13.0+cu130'\ncuda = '13.0'\n")
    with pytest.raises(PgsimError, match=r"torch_npu refuses.*Fix: .*torch==2\.13\.0\+cpu"):
        torch_for(vendor_of("npu"), dict.fromkeys(["torch", "torch_npu"], read_wheel(tmp_path)))


def test_an_untested_torch_gets_a_warning(tmp_path):
    assert cuda_torch(tmp_path, "2.14.9+cu130").warning is None
    assert "2.99.0 is untested" in cuda_torch(tmp_path, "2.99.0").warning


def test_a_wheels_imports_are_sorted_by_what_the_stand_in_has(script, tmp_path):
    calls = ["cudaMalloc", "cudaGraphClone", "ncclFromTheFuture", "cublasCreate"]
    source = script("".join(f"int {c}(); void* use_{c} = {c};" for c in calls), "wheel.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "_C.so"], check=True)
    (tmp_path / "lib").mkdir()
    shutil.copy(tmp_path / "_C.so", tmp_path / "lib" / "libtorch.so")
    imports = compare_symbols(cuda_torch(tmp_path, "2.99.0"), ensure_built())
    assert imports == Imports(["cudaMalloc"], ["cudaGraphClone"], ["ncclFromTheFuture"])


def test_a_missing_header_gets_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(PgsimError, match=r"Fix: .*'nvidia-cuda-crt==13\.0\.\*'"):
        find_vendor_headers(cuda_torch(tmp_path / "torch", "2.14.1"))


def test_each_header_wheel_and_each_source_is_part_of_a_builds_name(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "_SOURCE", tmp_path)
    torch, compiler = cuda_torch(tmp_path / "torch", "2.14.1"), toolchain.find_compiler()
    headers = ("cuda_runtime_api.h", "crt/host_defines.h", "cccl/cuda/version")
    files = [
        *(f"nvidia/cu13/include/{header}" for header in headers),
        "nvidia/nccl/include/nccl.h",
        "nvidia_nccl_cu13-2.99.1.dist-info/METADATA",
        "csrc/core/deep/deeper/part.cpp",
        "csrc/core/part.h",
    ]
    names = set()
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("changed")
        names.add(build.locate(torch, compiler).torch_folder)
    (tmp_path / "csrc/core/part.h").rename(tmp_path / "csrc/core/deep/part.h")
    names.add(build.locate(torch, compiler).torch_folder)
    assert len(names) == len(files) + 1


def test_only_pgsims_own_builds_are_pruned_and_only_long_after_their_last_use(tmp_path):
    def make(name, *files, days=pruning.UNUSED_DAYS + 1):
        (folder := tmp_path / name).mkdir()
        for file in files:
            (folder / file).touch()
        return age(folder, days)

    def age(folder, days):
        for path in (*folder.iterdir(), folder):
            os.utime(path, (time.time() - days * 86400,) * 2)
        return folder

    ours = ("pgsim_torch.so", "libcuda.so.1")
    make(f"cuda-{'0' * 16}", *ours)
    kept = {
        make(f"cuda-{'1' * 16}", *ours, days=pruning.UNUSED_DAYS - 1),
        make(f"cuda-{'2' * 16}", *ours, "notes.txt"),
        make(f"cuda-{'3' * 16}"),
        running := make(f"npu-{'4' * 16}", *ours),
        other := make("cuda-mine", *ours),
        link := tmp_path / f"cpu-{'5' * 16}",
    }
    link.symlink_to(other)
    pruning.keep_while_running(running)
    assert time.time() - running.stat().st_mtime < 86400
    age(running, 400)
    pruning.remove_unused(tmp_path)
    assert set(tmp_path.iterdir()) == kept and len(list(other.iterdir())) == 2


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_leaves_nothing(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-m", "pgsim", "build"],
        env={**os.environ, "PGSIM_CACHE": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
    ) as builder:
        assert any("built" in line for line in builder.stderr), "the build showed no progress"
        compilers = psutil.Process(builder.pid).children(recursive=True)
        builder.send_signal(number)
    deadline = time.monotonic() + 30
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(tmp_path.iterdir()) == []
    assert len(compilers) > 1 and not any(process.is_running() for process in compilers[1:])


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def source(tmp_path):
    generated = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "pgsim-runs")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=generated)


@pytest.fixture
def user(tmp_path):
    """Installs pgsim from somewhere, and runs its demo."""
    site, elsewhere = tmp_path / "site with a space", tmp_path / "elsewhere"
    elsewhere.mkdir()
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    env = {**os.environ, "PATH": path, "PGSIM_CACHE": str(tmp_path / "cache")}
    installed = {"cwd": elsewhere, "env": {**env, "PYTHONPATH": str(site)}}

    def install(origin):
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
        run(*pip, "--target", site, origin, env=env)

    def see_the_demo():
        demo = run(site / "bin" / "pgsim", "demo", **installed)
        assert "Watchdog caught collective operation timeout" in demo.stdout
        assert "SIGABRT" in demo.stdout, "the preloaded library did not see the ranks end"
        assert list(elsewhere.iterdir()) == []

    return SimpleNamespace(
        env=env, site=site, installed=installed, install=install, see_the_demo=see_the_demo
    )


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_wheel(source, user):
    def sources_in(root):
        paths = [root / "CMakeLists.txt", *root.glob("csrc/**/*.*"), *root.glob("cmake/*.cmake")]
        return {path.relative_to(root): path.read_bytes() for path in paths}

    # This builds the wheel from the source archive, so it tests that too.
    run(sys.executable, "-m", "build", "--no-isolation", source, env=user.env)
    user.install(next(source.glob("dist/*.whl")))
    assert sources_in(user.site / "pgsim" / "_source") == sources_in(ROOT)
    # Its first use would only compile those same sources again.
    share = [ROOT / "tests" / "share_build.py", ensure_built().torch_folder]
    run(sys.executable, *share, **user.installed)
    user.see_the_demo()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demo_builds_and_runs_from_a_git_url(source, user):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "all"]):
        run("git", *arguments, cwd=source)
    user.install(f"git+{source.as_uri()}")
    user.see_the_demo()

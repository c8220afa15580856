"""Uses files in many ways, and prints how each went."""

import ctypes
import errno
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import torch
import torch.distributed as dist

DATA = bytes(100_000)


def command(*words):
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr or done.returncode)


def python(path):
    path.write_bytes(DATA)


def torch_save(path):
    torch.save(torch.zeros(100_000), path)


def stdio(path):
    numpy.zeros(100_000).tofile(path)


def thread(path):
    with ThreadPoolExecutor() as pool:
        pool.submit(python, path).result()


def fork(path):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(python, [path])


def copied(path):
    shutil.copyfile("source", path)


def shell(path):
    command("sh", "-c", 'head -c 100000 source > "$0"', path)


def killed_helper(path):
    command("dd", "if=source", f"of={path}", "bs=100000")


def short(path):
    with path.open("wb", buffering=0) as file:
        file.write(DATA)


def opened(path):
    python(path)


def read(path):
    python(path)
    path.read_bytes()


def synced(path):
    with path.open("wb") as file:
        os.fsync(file.fileno())


def closed(path):
    python(path)


def renamed(path):
    Path("source").rename(path)


def directly(path):
    """As safetensors does it."""
    save = ctypes.CDLL(sys.argv[1]).save
    raise RuntimeError(f"{save(bytes(path))} then {save(bytes(path))}")


def removed(path):
    python(path)
    path.unlink()


def lasting(path):
    for waited in range(0, 100, 25):
        try:
            python(path)
            raise RuntimeError(f"written after {waited} s")
        except OSError:
            time.sleep(25)


def imported(path):
    import this  # noqa: F401


os.chdir(os.environ["PGSIM_SCRATCH"])
Path("source").write_bytes(DATA)
dist.init_process_group("gloo")
writers = [python, torch_save, stdio, thread, fork, copied, shell, killed_helper, short]
for use in [*writers, opened, read, synced, closed, renamed, directly, removed, lasting, imported]:
    path = Path(use.__name__)
    try:
        use(path)
        result = "ok"
    except OSError as error:
        result = errno.errorcode.get(error.errno, "an error")
    except RuntimeError as error:
        result = " ".join(str(error).split())
    print(f"{path}: {result}; {path.stat().st_size if path.exists() else 'no'} bytes")

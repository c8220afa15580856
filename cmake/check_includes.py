"""Fails if a C++ file includes from a layer that is not below its own: check_includes.py [CSRC]"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each folder, and those directly below it. It may also include whatever they may.
LAYERS: dict[str, tuple[str, ...]] = {
    "core/base": (),
    "core/numerics": ("core/base",),
    "core/record": ("core/numerics",),
    "core/order": ("core/record",),
    "core/device": ("core/order",),
    "core/transport": ("core/device",),
    "core/comm": ("core/transport",),
    "core/faults": ("core/comm",),
    "conductor": ("core/record",),
    "preload/time": ("core/record",),
    "preload/process": ("preload/time",),
    "preload/files": ("preload/process",),
    "cuda/context": ("core/device",),
    "cuda/driver": ("cuda/context",),
    "cuda/runtime": ("cuda/context", "core/transport"),
    "cuda/nvml": ("cuda/context",),
    "cuda/nccl": ("cuda/context", "core/faults"),
    "cuda/refusals": ("cuda/nccl",),
    "cann/context": ("core/device",),
    "cann/acl": ("cann/context",),
    "cann/hccl": ("cann/context", "core/faults"),
    "cann/refusals": ("cann/context",),
    "torch/tensors": ("core/order",),
    "torch/operators": ("core/device", "torch/tensors"),
    "torch/groups": ("core/faults",),
    "torch/devices/cpu": ("torch/groups",),
    "torch/devices/cuda": ("torch/groups", "torch/operators", "cuda/context"),
    "torch/devices/npu": ("torch/groups", "torch/operators", "cann/context"),
    "torch/backends/gloo": ("torch/groups",),
    "torch/backends/hccl": ("torch/groups",),
    "torch/backends/nccl": ("torch/devices/cuda",),
    "torch/backends/nccl2": ("torch/devices/cuda",),
    "torch/python": ("torch/groups", "torch/tensors"),
    "torch/python/backends": (
        "torch/python",
        "torch/backends/gloo",
        "torch/backends/hccl",
        "torch/backends/nccl",
        "torch/backends/nccl2",
    ),
}
_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')


def visible_from(folder: str) -> set[str]:
    return {folder}.union(*map(visible_from, LAYERS[folder]))


def problems_in(root: Path) -> Iterator[str]:
    for source in sorted(path for path in root.rglob("*") if path.suffix in (".cpp", ".h")):
        folder = source.parent.relative_to(root).as_posix()
        if folder not in LAYERS:
            yield f"{source}: {folder} is not a layer; add it to {Path(__file__).name}"
            continue
        visible = visible_from(folder)
        for number, line in enumerate(source.read_text().splitlines(), 1):
            if (found := _INCLUDE.match(line)) and Path(found[1]).parent.as_posix() not in visible:
                yield f"{source}:{number}: {found[1]} is not in a layer below {folder}"


if __name__ == "__main__":
    csrc = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parent.parent / "csrc"
    sys.exit("\n".join(problems_in(csrc)) or 0)

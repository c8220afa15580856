"""Runs many checks in one job, because starting ranks costs more than any check."""

import json
import os
import sys
import traceback
from pathlib import Path

import torch
import torch.distributed as dist

DEVICE = torch.accelerator.current_accelerator().type
BACKEND = dist.get_default_backend_for_device(DEVICE)


def run_checks(namespace):
    """Calls each `check_` function on this rank, and writes its traceback or None to a file.

    One named `cuda_check_` or `npu_check_` is for that device alone.
    """
    rank = int(os.environ["RANK"])
    torch.accelerator.set_device_index(rank)
    results = {}
    for name, check in namespace.items():
        if name.startswith(("check_", f"{DEVICE}_check_")):
            try:
                check(rank)
                results[name] = None
            except Exception:
                results[name] = traceback.format_exc()
                traceback.print_exc()
            Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(results))

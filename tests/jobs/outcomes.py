"""Runs collectives inside functions that faults can name, and says how each came out."""

import os
import sys
import time

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def judge(tensor, expected):
    values = tensor.cpu().double()
    if not values.isfinite().all():
        return "nan" if values.isnan().any() else "inf"
    return "right" if (values == expected).all() else "wrong"


def ones(dtype=torch.float32):
    return torch.ones(5, dtype=dtype, device=DEVICE)


def summed(dtype=torch.float32):
    dist.all_reduce(x := ones(dtype))
    return judge(x, 2)


def nan_input():
    return summed()


def inf_output():
    return summed(torch.float16)


def flipped_gather():
    dist.all_gather(parts := [ones(), ones()], ones())
    return judge(torch.cat(parts), 1)


def unfit_then_fit():
    dist.broadcast(x := ones(), 0)
    return f"{judge(x, 1)} {summed(torch.int32)} {summed()}"


def skipped():
    return summed()


def slowed():
    began = time.monotonic()
    outcome = summed()
    return f"late {outcome}" if time.monotonic() - began > 0.5 else outcome


def hangs_then_another():
    began = time.monotonic()
    tensors = [ones(), ones() * 2]
    for work in [dist.all_reduce(x, async_op=True) for x in tensors]:
        work.wait()
    outcome = f"{judge(tensors[0], 2)} {judge(tensors[1], 4)}"
    return f"late {outcome}" if time.monotonic() - began > 0.5 else outcome


def raises():
    summed()
    try:
        dist.barrier()
    except RuntimeError as error:
        return str(error)


if DEVICE.type != "cpu":
    torch.accelerator.set_device_index(RANK)
dist.init_process_group(dist.get_default_backend_for_device(DEVICE))
for case in (
    *(nan_input, inf_output, flipped_gather, unfit_then_fit),
    *(skipped, slowed, hangs_then_another, raises),
):
    summed()
    sys.stdout.write(f"[{RANK}] {case.__name__}: {case()}\n")
dist.destroy_process_group()

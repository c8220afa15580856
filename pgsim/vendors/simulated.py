"""The variables from which the core takes the number and the size of a host's devices."""

import os

DEVICE_COUNT = "PGSIM_DEVICES"
DEVICE_MEMORY = "PGSIM_DEVICE_MEMORY"
DEFAULTS = {DEVICE_COUNT: 8, DEVICE_MEMORY: 8 << 30}
NETWORK = "PGSIM_NETWORK"
FULL_SIZE = "PGSIM_FULL_SIZE"
# As in csrc/core/device/full_size.h.
MOST_BYTES_WITH_VALUES = 1 << 20


def is_full_size() -> bool:
    return bool(os.environ.get(FULL_SIZE))

"""The variables from which the core takes the number and the size of a host's devices."""

DEVICE_COUNT = "PGSIM_DEVICES"
DEVICE_MEMORY = "PGSIM_DEVICE_MEMORY"
DEFAULTS = {DEVICE_COUNT: 8, DEVICE_MEMORY: 8 << 30}
NETWORK = "PGSIM_NETWORK"

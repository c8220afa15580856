"""Huawei's Ascend NPUs, with HCCL."""

import sys

from pgsim.base.errors import PgsimError
from pgsim.vendors.cpu import get_cpu_torch
from pgsim.vendors.vendor import Vendor, Wheels, pip_install

_GET_WHEELS = f"{get_cpu_torch()} && {pip_install('torch-npu==2.13.0')}"
# cmake/npu_parts.cmake builds them.
_CANN = (
    "ascendcl",
    "hccl",
    "acl_op_compiler",
    "ge_runner",
    "graph",
    "acl_tdt_channel",
    "opapi",
    "mspti",
)


def _require_usable(wheels: Wheels) -> None:
    for module in ("torch_npu", "torch"):
        if module not in wheels:
            raise PgsimError(
                f"{module} is not installed. Fix, in an environment of its own: {_GET_WHEELS}"
            )
    if (torch := wheels["torch"]).facts.get("cuda"):
        raise PgsimError(
            f"torch {torch.version} is a CUDA build, which is what pip picks by default on Linux, "
            f"and torch_npu refuses to load beside one. Fix: {get_cpu_torch(torch.version)}"
        )


NPU = Vendor(
    device="npu",
    backend="hccl",
    is_default_for=lambda wheels: "torch_npu" in wheels,
    require_usable=_require_usable,
    plugin="torch_npu",
    tested_releases=("2.13",),
    get_tested_wheels=_GET_WHEELS,
    stand_ins=tuple(f"lib{name}.so" for name in _CANN),
    function_prefixes=("(Hccl|rt)[A-Z]", "acl", "Msprof"),
    device_files=("/dev/davinci_manager",),
    max_devices=32,
    # It links CANN's libraries, so it cannot have loaded without them.
    is_real_driver_loaded=lambda: "torch_npu._C" in sys.modules,
    group_class=("torch_npu._C._distributed_c10d", "ProcessGroupHCCL"),
    group_name_option="group_id",
    backend_type="CUSTOM",
    # torch_npu dumps only for a group that lists no ranks.
    lists_ranks_of_lone_group=False,
    abort_functions=("reinit_process_group",),
    housekeeping_threads=("hccl_watchdog",),
    timeout_messages=("EI0002: ",),
    networks=("ib",),
    ignored_settings={
        "HCCL_OP_RETRY_ENABLE": "a failed collective is never retried",
        "HCCL_INTRA_ROCE_ENABLE": "a peer's death is always silent within a host",
        "HCCL_DFS_CONFIG": "HCCL's own heartbeat and fault detection do not run",
    },
    tuning_prefixes=("TORCH_HCCL_", "HCCL_", "ASCEND_", "ACL_", "TASK_QUEUE_"),
    dump_file_variables=("TORCH_HCCL_DEBUG_INFO_TEMP_FILE",),
    heartbeat_variable="TORCH_HCCL_HEARTBEAT_TIMEOUT_SEC",
    hiding_variables={"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
)

"""NVIDIA's GPUs, with NCCL."""

from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.vendors.vendor import HeaderWheel, Vendor, Wheel, Wheels, pip_install

NEWEST_TESTED_TORCH = "2.16.0"
_GET_TORCH = pip_install("--force-reinstall", "torch==2.14.1")


def _is_default_for(wheels: Wheels) -> bool:
    """With no torch at all too, as it is the one to advise."""
    return "torch" not in wheels or bool(wheels["torch"].facts.get("cuda"))


def _require_usable(wheels: Wheels) -> None:
    for plugin in wheels.keys() - {"torch"}:
        raise PgsimError(
            f"{plugin} is installed here, and it refuses the CUDA build of torch. "
            "Fix: simulate CUDA in an environment of its own"
        )
    if "torch" not in wheels:
        raise PgsimError(f"torch is not installed. Fix: {_GET_TORCH}")
    if not wheels["torch"].facts.get("cuda"):
        raise PgsimError(
            f"torch {wheels['torch'].version} is not a CUDA build, so it has no ProcessGroupNCCL. "
            f"The CUDA build needs no GPU. Fix: {_GET_TORCH}"
        )


def _header_wheels(torch: Wheel) -> dict[str, HeaderWheel]:
    cuda = torch.facts["cuda"]
    major = int(cuda.partition(".")[0])
    if major < 13:
        raise PgsimError(
            f"torch {torch.version} is built for CUDA {cuda}, and pgsim needs CUDA 13. "
            f"Fix: {_GET_TORCH}"
        )
    folder, pinned = f"nvidia/cu{major}/include", f"=={cuda}.*"
    return {
        "cuda_include": HeaderWheel(folder, "cuda_runtime_api.h", f"nvidia-cuda-runtime{pinned}"),
        "crt_include": HeaderWheel(folder, "crt/host_defines.h", f"nvidia-cuda-crt{pinned}"),
        "cccl_include": HeaderWheel(folder, "cccl/cuda/version", f"nvidia-cuda-cccl{pinned}"),
        "nccl_include": HeaderWheel("nvidia/nccl/include", "nccl.h", f"nvidia-nccl-cu{major}"),
    }


def _is_real_driver_loaded() -> bool:
    """The real file is named after the driver's version, and ours is libcuda.so.1 itself."""
    mapped = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return any("/libcuda.so." in line and not line.endswith("/libcuda.so.1") for line in mapped)


CUDA = Vendor(
    device="cuda",
    backend="nccl",
    is_default_for=_is_default_for,
    require_usable=_require_usable,
    header_wheels=_header_wheels,
    tested_releases=("2.14", "2.15", "2.16"),
    get_tested_wheels=_GET_TORCH,
    stand_ins=("libcuda.so.1", "libnvidia-ml.so.1"),
    # cuFile, like cuBLAS, is a library of its own on top of these.
    function_prefixes=("(__cuda|cuda|cu(?!File)|cupti|nccl|nvml)[A-Z]",),
    device_files=("/dev/nvidiactl", "/dev/dxg"),
    max_devices=127,  # torch numbers devices with a signed byte.
    is_real_driver_loaded=_is_real_driver_loaded,
    group_class=("torch.distributed", "ProcessGroupNCCL"),
    backend_type="NCCL",
    lists_ranks_of_lone_group=True,
    housekeeping_threads=("pt_nccl_",),
    timeout_messages=(r"(?<=\] )Operation timed out after",),
    networks=("ib", "tcp"),
    ignored_settings={
        "CUDA_DEVICE_MAX_CONNECTIONS": "streams never wait for each other's work",
        "NCCL_LAUNCH_ORDER_IMPLICIT": "communicators never wait for each other's calls",
        "NCCL_BUFFSIZE": "only --send-buffer sets which sends block",
        "NCCL_IB_RESILIENCY_PORT_FAILOVER": "a cut link has no spare",
        "NCCL_P2P_DISABLE": "a peer's death is always silent within a host",
        "NCCL_SHM_DISABLE": "a peer's death is always silent within a host",
    },
    tuning_prefixes=("TORCH_NCCL_", "NCCL_", "CUDA_", "CUBLAS_"),
    dump_file_variables=("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"),
    heartbeat_variable="TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC",
    hiding_variables={"CUDA_VISIBLE_DEVICES": ""},
)

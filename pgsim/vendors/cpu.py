"""No device: the job's groups are Gloo's."""

from pgsim.base.errors import PgsimError
from pgsim.vendors.vendor import Vendor, Wheels, pip_install

CPU_WHEELS = "https://download.pytorch.org/whl/cpu"


def get_cpu_torch(version: str = "2.13.0") -> str:
    return pip_install(f"torch=={version.partition('+')[0]}+cpu", "--index-url", CPU_WHEELS)


def _require_usable(wheels: Wheels) -> None:
    if "torch" not in wheels:
        raise PgsimError(f"torch is not installed. Fix: {get_cpu_torch()}")


CPU = Vendor(
    device="cpu",
    backend="gloo",
    is_default_for=lambda wheels: True,
    require_usable=_require_usable,
    tested_releases=("2.13", "2.14"),
    get_tested_wheels=get_cpu_torch(),
    device_files=("/dev",),
    max_devices=1024,
    group_class=("torch.distributed", "ProcessGroupGloo"),
    backend_type="GLOO",
    networks=("tcp",),
    tuning_prefixes=("GLOO_",),
    dump_file_variables=("TORCH_FR_DUMP_TEMP_FILE",),
)

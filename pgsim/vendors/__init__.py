"""The table of vendors. Shared code goes by it, and names none of them."""

from pgsim.vendors.cpu import CPU
from pgsim.vendors.cuda import CUDA
from pgsim.vendors.npu import NPU
from pgsim.vendors.vendor import Vendor, Wheels

VENDORS = (CUDA, NPU, CPU)
FRAMEWORK_MODULES = {module for vendor in VENDORS for module in vendor.modules}
"""torch and the plug-ins."""
ADVISED = CUDA
"""The one to point to when something needs a device and the wheels have none."""


def vendor_of(name: str) -> Vendor:
    """By the name of its device or of its backend."""
    return next(vendor for vendor in VENDORS if name in (vendor.device, vendor.backend))


def default_vendor(wheels: Wheels) -> Vendor:
    """Nobody installs a plug-in by chance, so it counts for more than the build of torch."""
    plugins_first = sorted(VENDORS, key=lambda vendor: vendor.plugin is None)
    return next(vendor for vendor in plugins_first if vendor.is_default_for(wheels))

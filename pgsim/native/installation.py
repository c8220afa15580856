"""Finds the installed torch and the vendors' headers, without importing torch.

Run as a module, it prints their folders as JSON for CMake.
"""

import importlib.util
import json
import os
import re
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.base.values import one_of, parse_option
from pgsim.vendors import FRAMEWORK_MODULES, VENDORS, default_vendor, vendor_of
from pgsim.vendors.vendor import Vendor, Wheel, Wheels, pip_install

# Read at import, as a first read from two threads at once can give None.
_PYTHON_ABI = sysconfig.get_config_var("SOABI")


@dataclass(frozen=True)
class Torch:
    """An installation that pgsim can simulate a vendor's device for."""

    vendor: Vendor
    wheel: Wheel
    plugin: Wheel | None = None

    @property
    def device(self) -> str:
        return self.vendor.device

    @property
    def version(self) -> str:
        return self.wheel.version

    @property
    def versions(self) -> dict[str, str]:
        """By module."""
        wheels = filter(None, (self.wheel, self.plugin))
        return {
            name: wheel.version for name, wheel in zip(self.vendor.modules, wheels, strict=True)
        }

    @property
    def warning(self) -> str | None:
        if ".".join(self.version.split(".")[:2]) in self.vendor.tested_releases:
            return None
        tested = ", ".join(self.vendor.tested_releases)
        return f"torch {self.version} is untested; on {self.device}, pgsim is tested with {tested}"

    @property
    def identity(self) -> list[str | None]:
        """What a build depends on."""
        plugin = self.plugin.version if self.plugin else None
        return [self.version, self.wheel.facts.get("git_version", ""), plugin, _PYTHON_ABI]


def choose_vendor(device: object = None) -> Vendor:
    """By default, the one that the installed wheels are for."""
    if device is None:
        return default_vendor(_installed_wheels())
    return vendor_of(parse_option("device", device, one_of(v.device for v in VENDORS)))


def find_torch(device: str | None = None) -> Torch:
    return torch_for(choose_vendor(device), _installed_wheels())


def torch_for(vendor: Vendor, wheels: Wheels) -> Torch:
    vendor.require_usable(wheels)
    return Torch(vendor, *(wheels[module] for module in vendor.modules))


def _installed_wheels() -> Wheels:
    specs = filter(None, map(importlib.util.find_spec, FRAMEWORK_MODULES))
    return {spec.name: read_wheel(Path(spec.origin).parent) for spec in specs if spec.origin}


def read_wheel(folder: Path) -> Wheel:
    text = (folder / "version.py").read_text()
    return Wheel(folder, dict(re.findall(r"""^(\w+)[^=\n]*= *['"](.*)['"]""", text, re.MULTILINE)))


def find_vendor_headers(torch: Torch) -> dict[str, Path]:
    """The folder of each wheel's headers, by the name that CMake knows it by."""
    found = {torch.vendor.modules[-1]: torch.plugin.folder} if torch.plugin else {}
    missing = {}
    for name, (folder, header, requirement) in torch.vendor.header_wheels(torch.wheel).items():
        # An environment may inherit torch from another and add only the wheels that it lacks.
        sites = [str(torch.wheel.folder.parent), *sys.path]
        places = (Path(site, folder).absolute() for site in sites)
        if place := next((place for place in places if (place / header).exists()), None):
            found[name] = place
        else:
            missing[header] = requirement
    if missing:
        fix = pip_install(*missing.values())
        raise PgsimError(
            f"{torch.device.upper()} headers are missing ({', '.join(missing)}). Fix: {fix}"
        )
    return found


def header_versions(torch: Torch) -> list[bytes]:
    """What changes when a wheel of headers does, as it can while torch stays the same."""
    versions = []
    folders = find_vendor_headers(torch)
    for name, (folder, header, requirement) in torch.vendor.header_wheels(torch.wheel).items():
        site = folders[name].parents[folder.count("/")]
        wheel = requirement.partition("=")[0].replace("-", "_")
        versions += [os.fsencode(info.name) for info in sorted(site.glob(f"{wheel}-*.dist-info"))]
        versions.append((folders[name] / header).read_bytes())
    return versions


def describe_for_cmake(torch: Torch) -> str:
    return json.dumps(
        {"device": torch.device, "torch": torch.wheel.folder, **find_vendor_headers(torch)},
        default=str,
    )


if __name__ == "__main__":
    try:
        print(describe_for_cmake(find_torch()))
    except PgsimError as error:
        sys.exit(str(error))

"""Compares the vendor's functions that the installed wheels import with the stand-in's."""

import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.native.installation import Torch
from pgsim.native.libraries import Libraries


@dataclass(frozen=True)
class Imports:
    simulated: list[str]
    refused: list[str]
    """They fail by name, as their definitions are the generated, weak ones."""
    missing: list[str]
    """They would reach the vendor's own library, which knows nothing of the simulated devices."""


def compare_symbols(torch: Torch, libraries: Libraries) -> Imports:
    wheel = (torch.plugin or torch.wheel).folder
    vendor_call = re.compile("|".join(torch.vendor.function_prefixes))
    needed = _symbols([*wheel.glob("_C*.so"), *wheel.glob("lib/lib*.so")], "--undefined-only")
    own = _symbols(wheel.glob("lib/lib*.so"), "--defined-only")
    ours = _symbols(libraries.stand_ins, "--defined-only")
    calls = sorted(
        name
        for name, kind in needed.items()
        if kind == "U" and vendor_call.match(name) and name not in own
    )
    return Imports(
        simulated=[name for name in calls if ours.get(name, "W") != "W"],
        refused=[name for name in calls if ours.get(name) == "W"],
        missing=[name for name in calls if name not in ours],
    )


def _symbols(files: Iterable[Path], which: str) -> dict[str, str]:
    """nm's letter for each dynamic symbol, by its name without a version."""
    command = ["nm", "--dynamic", "--portability", which, *map(str, files)]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise PgsimError("nm is not installed. Fix: sudo apt-get install binutils") from None
    except subprocess.CalledProcessError as error:
        raise PgsimError(f"{error.stderr.strip()}. Fix: reinstall that file's package") from None
    return dict(re.findall(r"^(\w+)(?:@\S+)? (\w)\b", listing, re.MULTILINE))

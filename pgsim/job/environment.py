"""The environment that takes pgsim into every process of a job."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from pgsim.base.errors import PgsimError
from pgsim.base.paths import BOOT_FOLDER
from pgsim.native.libraries import Libraries
from pgsim.record.folder import RunFolder
from pgsim.vendors import VENDORS

_TUNING = (
    *("TORCH_", "PYTORCH_", "TORCHELASTIC_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "PYTHONHASHSEED"),
    *("OMP_", "USE_LIBUV", "INTERNLM_"),
    *(prefix for vendor in VENDORS for prefix in vendor.tuning_prefixes),
)


def tuning_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that set timeouts and modes. Some may hold secrets."""
    return {name: value for name, value in sorted(environment.items()) if name.startswith(_TUNING)}


def with_own_programs(base: Mapping[str, str]) -> dict[str, str]:
    """Makes `python` and `torchrun` those beside pgsim, if its environment is not activated."""
    environment = dict(base)
    path, own = base.get("PATH", os.defpath), str(Path(sys.executable).parent)
    environment["PATH"] = path if own in path.split(os.pathsep) else own + os.pathsep + path
    return environment


def job_environment(
    base: Mapping[str, str], folder: RunFolder, libraries: Libraries
) -> dict[str, str]:
    boot = BOOT_FOLDER.resolve()
    environment = {
        **base,
        "PGSIM_JOB": str(folder.job),
        "PGSIM_BOOT": str(boot),
        "PGSIM_SCRATCH": str(folder.scratch),
    }
    # This run may itself be part of a job.
    for name in ("PGSIM_LAUNCHED", "PGSIM_FILES", "PGSIM_REQUEUES"):
        environment.pop(name, None)

    def prepend(name: str, entry: Path | str) -> None:
        if os.pathsep in str(entry):
            raise PgsimError(f"{name} cannot hold {entry}. Fix: move it to a path with no colon")
        others = environment.get(name, "").split(os.pathsep) if environment.get(name) else []
        environment[name] = os.pathsep.join(dict.fromkeys([str(entry), *others]))

    prepend("PYTHONPATH", boot)
    if re.search(r"\s", str(libraries.preload)):
        # The loader splits LD_PRELOAD at spaces, but not LD_LIBRARY_PATH.
        prepend("LD_LIBRARY_PATH", libraries.preload.parent)
        prepend("LD_PRELOAD", libraries.preload.name)
    else:
        prepend("LD_PRELOAD", libraries.preload)
    return environment

"""What the supervisor tells the processes of its job."""

import dataclasses
import json
import os
from dataclasses import dataclass
from typing import Any

from pgsim.record.folder import RunFolder


@dataclass(frozen=True)
class JobFile:
    start_ns: int
    seed: int
    options: dict[str, Any]
    """As in the report."""
    faults: list[dict[str, Any]]
    """From `Fault.native_fields`."""
    survey: list[str] | None
    """If set, the ranks log every moment at which a fault could fire, with these functions."""
    simulates_devices: bool
    built_for: list[str | None]
    libraries: list[str]
    """The folders of those that need no torch, and of the rest."""

    def storage_in(self, folder: RunFolder) -> list[str]:
        """The folders in which a power loss may change files."""
        return list(map(os.path.realpath, [folder.scratch, *self.options["storage"]]))

    def write(self, folder: RunFolder) -> None:
        folder.job_file.write_text(json.dumps(dataclasses.asdict(self), indent=2))

    @classmethod
    def read(cls, folder: RunFolder) -> "JobFile":
        return cls(**json.loads(folder.job_file.read_bytes()))

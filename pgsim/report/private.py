"""What a replay needs and a report must not show: the command and the settings as they were."""

import contextlib
import dataclasses
import json
import os
from dataclasses import dataclass

import msgspec

from pgsim.base.secrets import Secrets
from pgsim.record.folder import RunFolder, write_private


@dataclass(frozen=True)
class Private:
    command: list[str]
    environment: dict[str, str]
    """The variables that tune torch, and those that the caller set for this job alone."""

    def write(self, folder: RunFolder) -> None:
        write_private(folder.private, json.dumps(dataclasses.asdict(self), indent=2).encode())


def read_private(folder: RunFolder) -> Private | None:
    """None for a run that has no such file, or is another user's."""
    with contextlib.suppress(OSError, ValueError):
        return msgspec.convert(json.loads(folder.private.read_bytes()), Private)
    return None


def secrets_of(folder: RunFolder) -> Secrets:
    """Of an earlier run. The rest of its environment is taken to have been like today's."""
    private = read_private(folder) or Private([], {})
    return Secrets.of(private.command, {**os.environ, **private.environment})

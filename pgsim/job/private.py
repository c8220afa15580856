"""What a replay needs and a report must not show: the command and the settings as they were."""

import contextlib
import dataclasses
import json
import os
from dataclasses import dataclass

from pgsim.job.environment import tuning_in
from pgsim.job.folder import RunFolder
from pgsim.job.request import Request
from pgsim.job.secrets import Secrets

_FILE = "private.json"


@dataclass(frozen=True)
class Private:
    command: list[str]
    environment: dict[str, str]
    """The variables that tune torch, and those that the caller set for this job alone."""


def write_private(folder: RunFolder, request: Request) -> None:
    private = Private(
        request.command, {**request.given_variables, **tuning_in(request.environment)}
    )
    folder.write_private(_FILE, json.dumps(dataclasses.asdict(private), indent=2).encode())


def read_private(folder: RunFolder) -> Private | None:
    """None for a run that has no such file, or is another user's."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Private(**json.loads((folder.job / _FILE).read_bytes()))
    return None


def secrets_of(folder: RunFolder) -> Secrets:
    """Of an earlier run. The rest of its environment is taken to have been like today's."""
    private = read_private(folder) or Private([], {})
    return Secrets.of(private.command, {**os.environ, **private.environment})

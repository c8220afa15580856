"""The options that several subcommands share.

Values stay text, so that the command line and the Python functions share their checks and messages.
"""

import sys
from typing import Annotated, Any

import typer

from pgsim.errors import UsageError


def option(name: str, metavar: str, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, show_default=False)


Text = str | None
Command = Annotated[list[str], typer.Argument(metavar="COMMAND...", show_default=False)]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A run's folder.", show_default=False)]
WorldSize = Annotated[
    Text, option("-n", "N", "Start N ranks of a Python script, as torchrun would.")
]
IsModule = Annotated[
    bool, typer.Option("-m", help="With -n: the script is a module's name, as in python -m.")
]
Restarts = Annotated[
    Text, option("--restarts", "N", "With -n: restart a failed job up to N times.")
]
Seed = Annotated[Text, option("--seed", "N", "Seed for every random choice.")]
Out = Annotated[
    Text, option("--out", "DIR", "The folder for the results. Default: new, under pgsim-runs/.")
]
Device = Annotated[Text, option("--device", "cuda|npu|cpu", "Default: what the wheels are for.")]
Hardware = Annotated[
    bool, typer.Option("--hardware", help="Inject into this machine's real devices.")
]
Hosts = Annotated[
    Text, option("--hosts", "N", "Spread the ranks over N simulated hosts. Default: 1.")
]
Mismatch = Annotated[
    Text, option("--mismatch", "hang|corrupt", "When ranks disagree on a call. Default: hang.")
]
SendBuffer = Annotated[
    Text, option("--send-buffer", "SIZE", "A larger send blocks until received. Default: 1MiB.")
]
Devices = Annotated[Text, option("--devices", "N", "Per host. Default: 8, or its ranks if more.")]
DeviceMemory = Annotated[Text, option("--device-memory", "SIZE", "Of each device. Default: 8GiB.")]
Clock = Annotated[
    Text, option("--clock", "skip|real", "Whether idle time is skipped. Default: skip.")
]
Deadline = Annotated[
    Text,
    option("--deadline", "DURATION", "With no progress for this long it has hung. Default: 2h."),
]
AllowUnsimulated = Annotated[
    list[str] | None,
    option("--allow-unsimulated", "NAME", "A refused call that is no error. Repeatable."),
]


def job_command(context: typer.Context, command: list[str], *, is_module: bool) -> list[str]:
    """Refuses a fault that would go to the script, where it would inject nothing."""
    has_own_ranks = context.params["world_size"] is not None
    if is_module and not has_own_ranks:
        raise UsageError("-m needs -n; with another launcher, write `pgsim run -- torchrun -m ...`")
    is_set_apart = "--" in sys.argv[: -len(command)]
    if has_own_ranks and not is_set_apart:
        for word in command[1:]:
            if (name := word.partition("=")[0]) in ("--fault", "--plan"):
                raise UsageError(
                    f"{name} comes after {command[0]!r}, so it would go to the script; put it "
                    "before, or if it is the script's own option, write -- before the script"
                )
    return ["-m", *command] if is_module else command

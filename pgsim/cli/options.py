"""The options that several subcommands share.

Values stay text, so that the command line and the Python functions share their checks and messages.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from pgsim.base.errors import UsageError
from pgsim.job.options import DECLARATIONS, Declaration


def option(name: str, metavar: str | None, meaning: str) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, show_default=False)


Text = str | None
_TYPES: dict[str, Any] = {"value": Text, "switch": bool, "list": list[str] | None}
Command = Annotated[list[str], typer.Argument(metavar="COMMAND...", show_default=False)]
Folder = Annotated[str, typer.Argument(metavar="DIR", help="A run's folder.", show_default=False)]
IsModule = Annotated[
    bool, typer.Option("-m", help="With -n: the script is a module's name, as in python -m.")
]
Seed = Annotated[Text, option("--seed", "N", "Seed for every random choice.")]
Out = Annotated[
    Text, option("--out", "DIR", "The folder for the results. Default: new, under pgsim-runs/.")
]


def option_for(declared: Declaration) -> Any:
    return option(declared.flag, declared.metavar or None, declared.meaning)


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the declared options in the place of the function's `**options`."""
    *own, _ = inspect.signature(command).parameters.values()
    declared = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if declaration.form == "switch" else None,
            annotation=Annotated[_TYPES[declaration.form], option_for(declaration)],
        )
        for name, declaration in DECLARATIONS.items()
    ]
    vars(command)["__signature__"] = inspect.Signature([*own, *declared])
    command.__annotations__ = {p.name: p.annotation for p in (*own, *declared)}
    return command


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

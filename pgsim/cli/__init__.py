"""The `pgsim` command."""

from pgsim.cli.commands import main

__all__ = ["main"]

"""Runs a script, or `-m MODULE`, in this process as `python` would."""

import os
import runpy
import sys
import types
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path


@dataclass(frozen=True)
class Program:
    words: list[str]
    """What would follow `python -u`."""

    @property
    def is_module(self) -> bool:
        return self.words[0] == "-m"

    @property
    def script(self) -> Path | None:
        return None if self.is_module else Path(self.words[0])

    @property
    def start_of_path(self) -> list[str]:
        """What Python puts first on its path."""
        folder = os.getcwd() if self.is_module else os.path.dirname(os.path.realpath(self.words[0]))
        # The script of pgsim.spawn is in this folder, whose modules would hide Python's own.
        return [] if folder == os.path.dirname(os.path.realpath(__file__)) else [folder]

    def run(self) -> int:
        """Returns the exit status."""
        sys.orig_argv = [sys.executable, "-u", *self.words]
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(main).update(__builtins__=sys.modules["builtins"], __annotations__={})
        try:
            if self.is_module:
                sys.argv = ["-m", *self.words[2:]]
                # The interpreter itself calls this for -m.
                runpy._run_module_as_main(self.words[1])  # type: ignore[attr-defined]
            else:
                sys.argv = list(self.words)
                path = os.path.abspath(self.words[0])
                loader = SourceFileLoader("__main__", path)
                vars(main).update(__file__=path, __cached__=None, __loader__=loader)
                exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(main))
        except Exception as error:
            # The traceback starts in the program, as it would without a launcher.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            sys.last_value = error
            sys.excepthook(type(error), error, error.__traceback__)
            return 1
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return request.code or 0
            print(request.code, file=sys.stderr)
            return 1
        return 0

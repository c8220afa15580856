"""Follows the Python functions that faults name with `call`."""

import functools
import threading
from pathlib import Path
from types import FrameType

from pgsim.base.words import printable
from pgsim.native.extension import Extension


class CallWatcher:
    def __init__(self, extension: Extension) -> None:
        self._extension = extension
        self._short_names: set[str] = set()
        self._names: set[str] = set()
        self._entered: dict[FrameType, list[str]] = {}
        self._watch_this_thread()
        threading.setprofile(self._watch_this_thread)

    def watch(self, name: str) -> None:
        self._names.add(name)
        self._short_names.add(name.replace(":", ".").rpartition(".")[2])

    def _watch_this_thread(self, *_: object) -> None:
        self._extension.watch_calls(self._short_names, self._on_frame)

    def _on_frame(self, frame: FrameType, is_entering: bool) -> None:
        if not is_entering:
            self._leave(frame)
            return
        try:
            for name in sorted(self._names & _names_of(frame)):
                self._entered.setdefault(frame, []).append(name)
                self._extension.enter_call(name, _full_name_of(frame))
        except BaseException:
            self._leave(frame)
            raise

    def _leave(self, frame: FrameType) -> None:
        for name in self._entered.pop(frame, []):
            self._extension.leave_call(name)


def _names_of(frame: FrameType) -> set[str]:
    code = frame.f_code
    functions = {code.co_name, _qualified_name_of(frame)}
    modules = {frame.f_globals.get("__name__")}
    if modules & {"__main__", "__mp_main__"}:
        modules = {"__main__", Path(code.co_filename).stem, _module_of(frame)}
    return functions | {f"{module}:{function}" for module in modules for function in functions}


def _full_name_of(frame: FrameType) -> str:
    return printable(f"{_module_of(frame)}:{_qualified_name_of(frame)}")


def _module_of(frame: FrameType) -> str:
    """One that is run with -m has its own name as well as __main__."""
    return str(getattr(frame.f_globals.get("__spec__"), "name", frame.f_globals.get("__name__")))


def _qualified_name_of(frame: FrameType) -> str:
    return getattr(frame.f_code, "co_qualname", frame.f_code.co_name)


@functools.cache
def watcher(extension: Extension) -> CallWatcher:
    return CallWatcher(extension)

"""Tells an installed library's modules from the user's own, and sees what an import reads."""

import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from pgsim.base.paths import PACKAGE_FOLDER

_NOT_THE_USERS = tuple(
    os.path.join(folder, "")
    for folder in (
        os.path.dirname(os.__file__),
        str(PACKAGE_FOLDER),
        os.path.realpath(PACKAGE_FOLDER),
        *(entry for entry in sys.path if entry.endswith(("-packages", "lib-dynload"))),
    )
)


def namespace_of(module: object) -> dict[str, Any]:
    """A module that loads its names lazily must not be asked for any."""
    if not issubclass(type(module), ModuleType):
        return {}
    namespace: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return namespace


def is_users(file: object) -> bool:
    """A package that is installed as editable is the user's too."""
    return isinstance(file, str) and os.path.isabs(file) and not file.startswith(_NOT_THE_USERS)


def any_is_users(modules: Iterable[str]) -> bool:
    return any(is_users(namespace_of(sys.modules.get(name)).get("__file__")) for name in modules)


def follow_environment(read: set[str]) -> Callable[[], None]:
    """Adds each variable that Python code looks up to `read`. Returns what to call to stop."""
    kind: Any = type(os.environ)
    look_up = kind.__getitem__

    def note_and_look_up(environment: object, name: Any) -> Any:
        if isinstance(name, str | bytes):
            read.add(os.fsdecode(name))
        return look_up(environment, name)

    kind.__getitem__ = note_and_look_up
    return lambda: setattr(kind, "__getitem__", look_up)

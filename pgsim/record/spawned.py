"""The function that `pgsim.spawn` or a marked test sends to the ranks, and what they send back."""

import importlib
import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

# In format 1 a pickle names these by where they were then.
_MOVED = {"_run_body": "run_test_body", "_Skipped": "Skipped"}


class SpawnedCall(NamedTuple):
    """It is stored as a plain tuple."""

    path: list[str]
    test_files: dict[str, str]
    """By module, those that pytest has imported, and that may not be found by their names."""
    pickled: bytes
    """The function and its arguments, which can be loaded only after those."""


@dataclass(frozen=True)
class Skipped:
    reason: str
    is_xfail: bool


def run_test_body(rank: int, body: Callable[..., object], arguments: dict[str, object]) -> object:
    import pytest

    try:
        return body(**({**arguments, "rank": rank} if "rank" in arguments else arguments))
    except (pytest.skip.Exception, pytest.xfail.Exception) as outcome:
        return Skipped(outcome.msg or "", isinstance(outcome, pytest.xfail.Exception))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """A public name is found where it is today, whichever module held it when it was stored."""
        if module.startswith("pgsim."):
            package = importlib.import_module("pgsim")
            if name in _MOVED:
                module, name = __name__, _MOVED[name]
            elif name.partition(".")[0] in package.__all__:
                module = package.__name__
        return super().find_class(module, name)


def unpickle(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()

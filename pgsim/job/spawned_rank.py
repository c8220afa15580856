"""One rank of `pgsim.spawn`. It is run as a script."""

import ast
import importlib
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle


def import_test_module(name: str, path: str) -> None:
    """As pytest does, so that a failed assertion shows its values."""
    from _pytest.assertion.rewrite import rewrite_asserts

    parts = name.split(".")
    for package in (".".join(parts[:end]) for end in range(1, len(parts))):
        try:
            importlib.import_module(package)
        except ImportError:
            sys.modules[package] = ModuleType(package)
    source = Path(path).read_bytes()
    tree = ast.parse(source, path)
    rewrite_asserts(tree, source, path)
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = path, name.rpartition(".")[0]
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))


def main() -> None:
    job = Path(os.environ["PGSIM_JOB"])
    sys.path[:], test_files, call = pickle.loads((job / "call").read_bytes())
    for name, path in test_files.items():
        import_test_module(name, path)
    function, args = pickle.loads(call)
    value = cloudpickle.dumps(function(int(os.environ["RANK"]), *args))
    part = job / f"value-{os.getpid()}.part"
    part.write_bytes(value)
    part.rename(part.with_suffix(""))


if __name__ == "__main__":
    main()

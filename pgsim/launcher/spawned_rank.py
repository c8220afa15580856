"""One rank of `pgsim.spawn`. It is run as a script."""

import ast
import importlib
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle

from pgsim.launcher import import_log
from pgsim.record.log import own_run
from pgsim.record.spawned import SpawnedCall, unpickle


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
    run = own_run()
    call = SpawnedCall(*pickle.loads(run.spawned_call.read_bytes()))
    sys.path[:] = call.path
    for name, path in call.test_files.items():
        # Format 1 lists a module of pgsim too, which has since moved.
        if not name.startswith("pgsim."):
            import_test_module(name, path)
    import_log.stop()  # Other tests of the module may import other things from here on.
    function, args = unpickle(call.pickled)
    value = cloudpickle.dumps(function(int(os.environ["RANK"]), *args))
    part = run.value_of(os.getpid()).with_suffix(".part")
    part.write_bytes(value)
    part.rename(run.value_of(os.getpid()))


if __name__ == "__main__":
    main()

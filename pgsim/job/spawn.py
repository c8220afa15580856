"""`pgsim.spawn`: a function as the job. Run as a script, this is one of its ranks."""

import contextlib
import dataclasses
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

if TYPE_CHECKING:
    from pgsim.job.report import Run


def spawn(
    function: Callable[..., object], *, world_size: int, args: Sequence[object] = (), **options: Any
) -> "Run":
    """Calls `function(rank, *args)` on each rank, as `pgsim run -n` would start it.

    What it returns is in `run.ranks[i].value`. The options are those of `pgsim.run`.
    """
    from pgsim.errors import UsageError
    from pgsim.faults.values import shown
    from pgsim.job.supervisor import run

    if not callable(function):
        raise UsageError(f"the function is {shown(function)}; expected one that takes the rank")
    try:
        call = cloudpickle.dumps((function, tuple(args)))
    except Exception as error:
        raise UsageError(f"{shown(function)} cannot be sent to the ranks: {error}") from error
    with tempfile.TemporaryDirectory(prefix="pgsim-spawn-") as folder:
        Path(folder, "call").write_bytes(pickle.dumps((list(map(os.path.abspath, sys.path)), call)))
        result = run([__file__, folder], world_size=world_size, **options)
        ranks = list(result.ranks)
        for index, rank in enumerate(ranks):
            with contextlib.suppress(FileNotFoundError):
                value = pickle.loads(Path(folder, str(rank.pid)).read_bytes())
                ranks[index] = dataclasses.replace(rank, value=value)
    return dataclasses.replace(result, ranks=ranks)


def _be_rank(folder: Path) -> None:
    sys.path[:], call = pickle.loads((folder / "call").read_bytes())
    function, args = pickle.loads(call)
    part = folder / f"{os.getpid()}.part"
    part.write_bytes(cloudpickle.dumps(function(int(os.environ["RANK"]), *args)))
    part.rename(part.with_suffix(""))


if __name__ == "__main__":
    _be_rank(Path(sys.argv[1]))

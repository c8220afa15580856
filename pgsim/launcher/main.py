"""The launcher behind `pgsim run -n`: torchrun's behaviour, with at most two imports of torch.

    python -u main.py SCRIPT ARGS...
    python -u main.py -m MODULE ARGS...

It starts a copy of itself as the second parent, with `--serve DESCRIPTOR` before the same words.
With `--server` alone it stays, and takes its jobs from the socket that is its standard input.
"""

import importlib
import os
import sys

_FOLDER = os.path.dirname(os.path.realpath(__file__))


def import_own_pgsim() -> None:
    """The job's path may lead to another pgsim, or to none."""
    sys.path.insert(0, os.path.dirname(os.path.dirname(_FOLDER)))
    importlib.import_module("pgsim")
    del sys.path[0]


def main() -> None:
    # Python leaves the script's folder out under PYTHONSAFEPATH, and so must the ranks.
    if adds_folder := sys.path[0] == _FOLDER:
        del sys.path[0]
    import_own_pgsim()
    from pgsim.base.paths import SERVER_FLAG
    from pgsim.launcher import attempts, parents
    from pgsim.launcher.forked_rank import Launch
    from pgsim.launcher.program import Program
    from pgsim.record.job_file import JobFile
    from pgsim.record.log import own_run

    if sys.argv[1] == SERVER_FLAG:
        from pgsim.launcher import server

        server.serve(adds_folder=adds_folder)
    if sys.argv[1] == parents.SERVE_JOBS:
        from pgsim.launcher import warm_parents

        warm_parents.serve(int(sys.argv[2]), adds_folder=adds_folder)
    is_second_parent = sys.argv[1] == parents.SERVE
    launch = Launch(JobFile.read(own_run()), Program(sys.argv[3 if is_second_parent else 1 :]))
    if adds_folder:
        sys.path[:0] = launch.program.start_of_path
    if is_second_parent:
        parents.serve(launch, int(sys.argv[2]))
    os._exit(attempts.run(launch))


if __name__ == "__main__":
    main()

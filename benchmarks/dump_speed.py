"""Times `pgsim diagnose` on made-up dumps, against only unpickling them.

dump_speed.py [RANKS [ENTRIES]] exits 1 if it takes over 3 times as long, or over 4 GiB.
"""

import pickle
import resource
import sys
import tempfile
import time
from pathlib import Path

import pgsim

UNFINISHED = 20
FRAMES = [{"name": "step", "filename": "/job/train.py", "line": 50 + depth} for depth in range(8)]


def entry(seq: int, is_over: bool) -> dict[str, object]:
    return {
        "record_id": seq,
        "pg_id": 0,
        "process_group": ("0", "default_pg"),
        "collective_seq_id": seq,
        "p2p_seq_id": 0,
        "op_id": seq,
        "profiling_name": "nccl:all_reduce",
        "time_created_ns": 10**18 + seq * 10**6,
        "input_sizes": [[seq]],
        "input_dtypes": ["Float"],
        "output_sizes": [[seq]],
        "output_dtypes": ["Float"],
        "state": "completed" if is_over else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": 10**18 + seq * 10**6 + 1000 if is_over else None,
        "retired": is_over,
        "timeout_ms": 600_000,
        "is_p2p": False,
        "frames": list(FRAMES),
    }


def write_dumps(folder: Path, ranks: int, entries: int, culprit: int) -> None:
    config = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}}
    calls = [entry(seq, seq <= entries - UNFINISHED) for seq in range(1, entries + 1)]
    waiting, absent = (
        pickle.dumps({"version": "2.10", "pg_config": config, "entries": some}, 2)
        for some in (calls, calls[:-UNFINISHED])
    )
    for rank in range(ranks):
        (folder / f"rank_{rank}").write_bytes(absent if rank == culprit else waiting)


def main(ranks: str = "4096", entries: str = "2000") -> int:
    culprit = int(ranks) // 3
    with tempfile.TemporaryDirectory() as dumps, tempfile.TemporaryDirectory() as out:
        write_dumps(Path(dumps), int(ranks), int(entries), culprit)
        began = time.monotonic()
        for path in Path(dumps).iterdir():
            pickle.loads(path.read_bytes())
        unpickled = time.monotonic()
        culprits = pgsim.diagnose(dumps, out=out).diagnosis.culprits
        seconds = time.monotonic() - unpickled
    ratio = seconds / (unpickled - began)
    own, reader = (
        resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    gibibytes = (own.ru_maxrss + 2 * reader.ru_maxrss) / 2**20
    print(f"{seconds:.0f} s, {ratio:.2f} x unpickling (at most 3), {gibibytes:.2f} GiB (at most 4)")
    return culprits != [culprit] or ratio > 3 or gibibytes > 4


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

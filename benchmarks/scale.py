"""Measures large jobs on CUDA: scale.py [MOST_RANKS]. Exits 1 if a target is missed."""

import sys

from speed import HERE, JOB, measure

RANKS_OF_A_HOST = 16


def main(most_ranks: str = "256") -> int:
    run, most = ["pgsim", "run"], int(most_ranks)
    clean = measure(*run, "-n", "64", JOB, "3").seconds
    hang = measure(*run, "--fault", "hang rank=1 step=3", "-n", "64", JOB, "3", status=1).seconds
    many = measure(*run, "--hosts", str(most // RANKS_OF_A_HOST), "-n", str(most), JOB, "3")
    seven_billion = [*run, "--full-size", "--device-memory", "80GiB", "-n", "8"]
    seven_billion.append(str(HERE.parent / "examples" / "seven_billion.py"))
    # The targets are for 1,024 ranks, and fewer get their share.
    share = most / 1024
    rows = [
        ("a hang / the clean job, at 64 ranks", hang / clean, 1.5),
        (f"{most} ranks / 64 ranks", many.seconds / clean, 20 * share),
        (f"{most} ranks, GiB", many.peak_bytes / 2**30, 16 * share),
        ("7B on 8 ranks, GiB", measure(*seven_billion).peak_bytes / 2**30, 6),
    ]
    for name, value, limit in rows:
        print(f"{'ok  ' if value <= limit else 'MISS'} {name}: {value:.2f} (at most {limit:g})")
    return any(value > limit for _, value, limit in rows)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

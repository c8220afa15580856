"""`-n` stands in for torchrun."""

import json

REPORT_SELF = """
import atexit, json, os, sys, torch, numpy, neighbour
facts = {
    "env": dict(os.environ), "argv": sys.argv[1:], "name": __name__, "file": __file__,
    "threads": torch.get_num_threads(), "draws": [torch.rand(1).item(), numpy.random.rand()],
}
atexit.register(os.write, 1, b"facts " + json.dumps(facts).encode() + b"\\0")
"""


def facts_by_rank(run):
    facts = [json.loads(part.partition("\0")[0]) for part in run.output.split("facts ")[1:]]
    return sorted(facts, key=lambda rank: rank["env"]["RANK"])


def test_ranks_get_what_torchrun_gives_them(run_job, script):
    script("", "neighbour.py")
    job = script(
        REPORT_SELF.replace("dict(os.environ)", "{k: v[:40] for k, v in os.environ.items()}")
    )
    ours = facts_by_rank(run_job(job, "-n", "--out", world_size=2))
    theirs = facts_by_rank(run_job("torchrun", "--standalone", "--nproc-per-node=2", job, "x"))
    assert len(ours) == len(theirs) == 2
    for mine, reference in zip(ours, theirs, strict=True):
        vary = (
            "PGSIM_",
            "MASTER_",
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_ERROR_FILE",
            "TORCHELASTIC_SIG",
        )
        expected = {k: v for k, v in reference["env"].items() if not k.startswith(vary)}
        assert {name: mine["env"].get(name) for name in expected} == expected
        assert mine["argv"] == ["-n", "--out"]
        for key in ("name", "file", "threads"):
            assert mine[key] == reference[key]
    assert not set(ours[0]["draws"]) & set(ours[1]["draws"]), "the ranks share a seed"


def test_the_first_failure_ends_the_others(run_job, script):
    job = script("""
        import os, time
        if os.environ["RANK"] == "1":
            raise ValueError("bad batch")
        time.sleep(300)
    """)
    run = run_job(job, world_size=3)
    assert run.exit_code == 1
    assert [rank.signal or rank.exit_code for rank in run.ranks] == ["SIGTERM", 1, "SIGTERM"]
    assert "ValueError: bad batch" in run.output and "launcher.py" not in run.output


def test_there_is_a_device_for_each_of_many_ranks(run_job, script):
    job = script("""
        import os, torch, torch.distributed as dist
        dist.init_process_group("nccl", device_id=int(os.environ["LOCAL_RANK"]))
        x = torch.ones(50_000, device=f"cuda:{dist.get_rank()}")
        dist.all_reduce(x)
        os._exit(x.unique().tolist() != [12])
    """)
    run = run_job(job, world_size=12)
    assert [rank.exit_code for rank in run.ranks] == [0] * 12, run.output

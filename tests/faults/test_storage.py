"""Faults at calls on files, and what the diagnosis says of the files."""

import json
import os
import re
import subprocess

import pytest
from conftest import EXAMPLES, JOBS, weights

from pgsim import UsageError
from pgsim.faults.spec import parse_fault

SAVER = """
    import os, pathlib, torch, torch.distributed as dist
    torch.cuda.set_device(rank := int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    path = pathlib.Path(os.environ["PGSIM_SCRATCH"], "last.pt")
    if path.exists():
        torch.load(path)
    dist.barrier()
    if rank == 0:
        torch.save(torch.zeros(10_000), path)
    dist.barrier()
    dist.destroy_process_group()
"""


DIRECT_RENAME = r"""
    #include <fcntl.h>
    #include <sys/syscall.h>
    extern "C" long save(const char* path) {
      long result = SYS_rename;
      open(".tmpAb12Cd", O_WRONLY | O_CREAT, 0600);
      asm volatile("syscall" : "+a"(result) : "D"(".tmpAb12Cd"), "S"(path) : "rcx", "r11");
      return result;
    }
"""


def test_a_call_is_seen_whoever_makes_it(run_job, script, tmp_path):
    library = tmp_path / "direct.so"
    source = script(DIRECT_RENAME, "direct.cpp")
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", library], check=True)
    writers = ("python", "torch_save", "stdio", "thread", "fork", "copied", "shell", "short")
    faults = [
        *(f"io_error rank=0 path=*/{name}" for name in writers),
        "kill rank=0 io=write path=*/killed_helper",
        "io_error rank=0 io=open path=*/opened code=quota",
        "io_error rank=0 io=read path=*/read code=stale",
        "io_error rank=0 io=sync",
        "io_error rank=0 io=close path=*/closed code=full",
        "io_error rank=0 io=rename path=*/renamed",
        "io_error rank=0 io=rename path=*/directly",
        "io_error rank=0 io=remove path=*/removed",
        "io_error rank=0 path=*/lasting for=60s",
        "io_error rank=0 io=open call=imported",
        "io_error rank=0 path=*/fork process=rank",
    ]
    run = run_job(JOBS / "file_calls.py", library, world_size=1, faults=faults)
    said = dict(re.findall(r"^(\w+): (.* bytes)$", run.output, re.MULTILINE))
    assert "file_stream" in said["torch_save"] or "enforce fail" in said["torch_save"], run.output
    assert "No space left on device" in said["shell"]
    assert said["stdio"].endswith("; 400000 bytes") and not said["stdio"].startswith("ok")
    expected = {
        **dict.fromkeys(("python", "thread", "fork", "copied"), "ENOSPC; 50000 bytes"),
        "killed_helper": "-9; 50000 bytes",
        "short": "ok; 50000 bytes",
        "opened": "EDQUOT; no bytes",
        "read": "ESTALE; 100000 bytes",
        "synced": "EIO; 0 bytes",
        "closed": "ENOSPC; 100000 bytes",
        "renamed": "EIO; no bytes",
        "directly": "-5 then 0; 0 bytes",
        "removed": "EIO; 100000 bytes",
        "lasting": "written after 75 s; 100000 bytes",
        "imported": "ok; no bytes",
    }
    assert {name: said[name] for name in expected} == expected
    assert [fault.spec for fault in run.faults if not fault.fired] == faults[-2:]
    assert "made no open call on a file that matched" in run.errors[0]


def test_the_diagnosis_follows_a_torn_file_to_the_attempt_that_reads_it(run_job, script):
    run = run_job(script(SAVER), world_size=2, restarts=1, faults="kill rank=0 io=write")
    death, failure = (finding.summary for finding in run.diagnosis.findings)
    assert death == "rank 0 was ended by SIGKILL; it was writing scratch/last.pt"
    assert "had read scratch/last.pt of rank 0 in attempt 1, which died before" in failure
    assert 0 < (run.scratch / "last.pt").stat().st_size < 40_000
    trace = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    deeds = {event["name"].split(" /")[0] for event in trace if event.get("cat") == "file"}
    assert deeds == {"rank 0 began to write", "rank 0 read", "rank 1 read"}


def test_the_diagnosis_names_the_file_that_a_stalled_rank_waits_on(run_job, script):
    run = run_job(script(SAVER), world_size=2, faults="stall rank=0 io=close path=*.pt")
    assert run.diagnosis.culprits == [0], run.output
    assert "it was waiting to close scratch/last.pt" in run.diagnosis.summary


def test_a_power_loss_takes_only_what_this_run_left_unsynced_in_its_storage(
    run_job, script, tmp_path
):
    storage, outside = tmp_path / "storage", tmp_path / "outside"
    storage.mkdir()
    outside.mkdir()
    for name in ("older", "appended", "overwritten", "moved"):
        (storage / name).write_text("older")
    (outside / "twin").touch()
    os.link(outside / "twin", storage / "twin")
    (storage / "way_out").symlink_to(outside)
    (storage / "link").symlink_to(outside / "linked")
    job = script("""
        import os, subprocess, sys, time, numpy, torch.distributed as dist
        os.chdir(sys.argv[1])
        dist.init_process_group("gloo")
        def write(name, mode="w", syncs=False):
            with open(name, mode) as file:
                file.write("new")
                file.flush()
                if syncs:
                    os.fsync(file.fileno())
        write("aged")
        time.sleep(31)
        for name in ("fresh", "twin", "link", "way_out/plain", "read_only"):
            write(name)
        os.chmod("read_only", 0o444)
        write("synced", syncs=True)
        write("appended", "a")
        write("overwritten", "r+")
        os.rename("moved", "moved_here")
        os.write(os.open("o_sync", os.O_WRONLY | os.O_CREAT | os.O_SYNC), b"new")
        subprocess.run(["cp", "older", "copy"])
        mapped = numpy.memmap("mapped", "u1", "w+", shape=3)
        mapped[:] = list(b"new")
        mapped.flush()
        dist.destroy_process_group()
    """)
    run = run_job(
        job, storage, world_size=1, storage=storage, faults="power_loss host=0 phase=destroy"
    )
    assert (run.outcome, run.errors) == ("failed", []), run.output
    assert {path.name: path.read_text() for path in storage.iterdir() if path.is_file()} == {
        **dict.fromkeys(("older", "appended", "overwritten", "moved_here"), "older"),
        **dict.fromkeys(("aged", "synced", "o_sync", "mapped", "twin", "link"), "new"),
        **dict.fromkeys(("fresh", "read_only", "copy"), ""),
    }
    assert (outside / "plain").read_text() == "new"
    assert any(note.endswith(f"pass --storage {outside}") for note in run.notes), run.notes
    assert not list(run.folder.glob("job/kept-*"))


def test_a_host_without_power_is_silent_until_a_peer_writes_to_it(run_job, script):
    job = script("""
        import socket, time, torch.distributed as dist
        dist.init_process_group("gloo")
        server = socket.create_server(("127.0.0.1", 0))
        dist.all_gather_object(addresses := [None, None], server.getsockname())
        if dist.get_rank() == 1:
            with socket.create_connection(addresses[0]):
                time.sleep(1000)
        peer, _ = server.accept()
        peer.settimeout(200)
        for says in (b"", b"anyone?"):
            try:
                peer.sendall(says)
                print("heard", peer.recv(1))
            except OSError as error:
                print("heard", type(error).__name__)
    """)
    run = run_job(job, world_size=2, hosts=2, faults="power_loss host=1 after=1m")
    heard = re.findall(r"heard (.*)", run.output)
    # A container's rules may forbid it, and then the summary has to say so.
    is_forbidden = any("may not take them" in note for note in run.notes)
    assert heard[0] == "b''" if is_forbidden else heard == ["TimeoutError", "ConnectionResetError"]


@pytest.mark.every_device
def test_the_example_survives_losing_every_unsynced_change(run_job):
    job = (EXAMPLES / "durable_save.py", "{PGSIM_SCRATCH}")
    clean = weights(run_job(*job, world_size=2))
    fault = "power_loss host=1 io=sync nth=2 lose=all"
    run = run_job(*job, world_size=2, hosts=2, restarts=1, faults=fault)
    assert (run.exit_code, run.attempts, weights(run)) == (0, 2, clean), run.output
    assert "resumed after step 2" in run.output and "host 1 went down" in run.diagnosis.summary
    assert any("took unsynced data from step-4/rank-1.pt" in note for note in run.notes)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("hang rank=0 io=write", "hang cannot act at a call on a file"),
        ("raise rank=0 path=*", "raise cannot act at a call on a file"),
        ("kill rank=0 io=write op=barrier", "is no collective"),
        ("kill rank=0 io=flush", "one of open, read, write"),
        ("kill rank=0 path=latest.pt", r"such as '\*/latest.pt'"),
        ("io_error rank=0 io=read code=full", "needs no room"),
        ("power_loss step=3", "host is missing"),
        ("preempt signal=KILL", "one of TERM, USR1, USR2"),
        ("oom rank=0 process=worker", "cannot act on a worker"),
        ("raise rank=0 process=worker step=2", "call=__getitem__"),
        ("kill rank=0 after=first+", r"as in first\+30s"),
        ("slow rank=0 by=0%", "such as 30%"),
    ],
)
def test_keys_that_do_not_fit_are_refused(spec, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse_fault(spec)


def test_a_mistyped_storage_is_refused(train, tmp_path):
    with pytest.raises(UsageError, match=r"storage is '.*/no/such'; expected a folder"):
        train(storage=tmp_path / "no" / "such")

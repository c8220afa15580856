"""Hosts, links, the store, chains of faults and recovery inside a process."""

import re
import sys

import pytest
from conftest import FRESH_STORE, TORCHRUN, signals, weights

IDLE = """
    import os, sys, time, torch.distributed as dist
    dist.init_process_group("gloo")
    names = ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK")
    sys.stdout.write(" ".join(["place", *map(os.getenv, names)]) + "\\n")
    dist.barrier()
    if os.environ["RANK"] in sys.argv[1:]:
        time.sleep(5)
        os._exit(3)
    time.sleep(200)
"""


def test_ranks_fill_the_hosts_in_blocks_and_a_failure_ends_only_its_own_host(run_job, script):
    """With a restart left, the others are ended too, but only once that host's ranks are gone."""
    run = run_job(script(IDLE), "4", world_size=5, hosts=2, restarts=1)
    places = sorted(set(re.findall("place (.*)", run.output)))
    assert places == ["0 0 3 0", "1 1 3 0", "2 2 3 0", "3 0 2 1", "4 1 2 1"]
    ends = [rank.signal or rank.exit_code for rank in run.ranks]
    assert ends == [*["SIGTERM"] * 4, 3, 0, 0, 0, "SIGTERM", 3] and run.exit_code == 1
    assert run.ranks[3].ended_seconds < min(rank.ended_seconds for rank in run.ranks[:3])


def test_a_dead_host_asks_for_no_restart_and_takes_its_store_with_it(run_job, script):
    job = script("""
        import os, time, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        def ready(): pass
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            if dist.get_rank() == 1:
                ready()
            time.sleep(20)
            dist.distributed_c10d._get_default_store().get("anything")
    """)
    run = run_job(job, world_size=2, hosts=2, restarts=1, faults="host_down host=0 call=ready")
    ends = [rank.signal or rank.exit_code for rank in run.ranks]
    assert ends[:3] == ["SIGKILL", 1, "SIGKILL"], run.output
    assert run.ranks[1].exception.type == "DistNetworkError"


def test_a_host_down_that_kills_nobody_is_an_error(run_job, script):
    """Host 1 has finished by then, and the process of host 2 is yet to start."""
    job = script("""
        import os, time, torch.distributed as dist
        import torch.testing._internal.distributed.fake_pg
        def ready(): pass
        for rank in (1, 0, 2):
            if os.fork() == 0:
                dist.init_process_group("fake", store=dist.HashStore(), rank=rank, world_size=3)
                if rank == 0:
                    ready()
                    time.sleep(1)
                os._exit(0)
            os.wait()
    """)
    run = run_job(sys.executable, job, hosts=3, faults="host_down host=1,2 call=ready for=1ms")
    assert run.exit_code == 125 and len(run.errors) == 2, run.output
    assert "host 1 had already ended" in run.errors[0] and "host 2 was back" in run.errors[1]


@pytest.mark.slow
def test_a_chain_fires_on_ranks_that_only_sleep(run_job, script):
    faults = ["store_down after=90s for=1s id=first", "host_down host=1 after=first rank=0"]
    run = run_job(script(IDLE), world_size=4, hosts=2, faults=faults)
    assert [fault.fired for fault in run.faults] == [1, 1], run.output
    assert signals(run)[2] == signals(run)[3] == "SIGKILL"


@pytest.mark.parametrize("fired_by", ["rank=0", "rank=2", pytest.param("", marks=pytest.mark.slow)])
def test_a_host_dies_all_at_once(run_job, script, fired_by):
    """None of its processes sees another die, or gets the launcher's SIGTERM."""
    job = script("""
        import ctypes, os, time, torch.distributed as dist
        from subprocess import PIPE, Popen
        dist.init_process_group("gloo")
        if dist.get_rank() >= 2:
            workers = [Popen(["sleep", "200"], stdout=PIPE) for _ in range(40)]
            Popen(["sh", "-c", "read line; echo outlived"], stdin=workers[0].stdout)
            orphan = "(read line <&3; echo outlived) &"
            Popen(["sh", "-c", "exec 3<&0; " + orphan], stdin=workers[1].stdout).wait()
            # As setproctitle does, this takes the job's name out of /proc/PID/environ.
            start, end = map(int, open("/proc/self/stat").read().split()[49:51])
            ctypes.memset(start, 0, end - start)
            os.environ.update(os.environ)
        dist.barrier()
        def ready(): time.sleep(200)
        ready()
    """)
    run = run_job(job, world_size=4, hosts=2, faults=f"host_down host=1 call=ready {fired_by}")
    ends = [(rank.signal, rank.signal_sender) for rank in run.ranks]
    assert ends[2:] == [("SIGKILL", "fault")] * 2 and "outlived" not in run.output, run.output
    assert "SIGKILL" not in (signals(run)[0], signals(run)[1])


@pytest.mark.slow
@pytest.mark.parametrize(("lasts", "outcome"), [("", "failed"), ("for=1ms", "completed")])
def test_a_host_takes_no_restart_while_it_is_down(run_job, train_script, lasts, outcome):
    run = run_job(
        *TORCHRUN,
        train_script,
        hosts=2,
        faults=[f"host_down host=1 step=2 {lasts}"],
        env=FRESH_STORE,
    )
    assert (run.outcome, run.attempts, run.faults[0].fired) == (outcome, 2, 1), run.output


def test_more_hosts_than_ranks_is_not_a_pass(run_job, script):
    job = script("""
        import torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    """)
    run = run_job(sys.executable, job, hosts=2, faults=["store_down"])
    assert run.exit_code == 125
    assert "hosts is 2, but the job had 1" in run.errors[0] and "no TCPStore" in run.errors[1]


@pytest.mark.parametrize("libuv", [True, False])
def test_a_store_stops_answering_and_can_still_be_shut_down(run_job, script, libuv):
    job = script(f"""
        import time, torch.distributed as dist
        store = dist.TCPStore("127.0.0.1", 0, is_master=True, use_libuv={libuv})
        dist.init_process_group("gloo", store=store, rank=0, world_size=1)
        def pause(): pass
        began = time.monotonic()
        pause()
        store.add("key", 1)
        print("waited", time.monotonic() - began >= 1)
        dist.destroy_process_group()
        del store
    """)
    faults = ["store_down call=pause for=1s", "store_down phase=destroy"]
    run = run_job(sys.executable, job, faults=faults)
    assert run.exit_code == 0 and "waited True" in run.output, run.output


@pytest.mark.parametrize(("fault", "status"), [("for=500ms", 0), ("detect=500ms", 1)])
def test_gloo_waits_for_a_cut_link(train, clean_weights, fault, status):
    run = train(f"link_down step=3 {fault}", device="cpu", hosts=2, args=["--timeout", "20"])
    assert run.exit_code == status, run.output
    assert weights(run) == (clean_weights if status == 0 else set())
    assert ("link between hosts 0 and 1" in run.output) == (status == 1)


def test_gloo_can_fail_to_connect(train):
    run = train("init_error rank=1 message=refused", device="cpu")
    error = run.ranks[1].exception
    assert (run.exit_code, error.type, error.message) == (1, "DistBackendError", "refused")


def test_a_process_recovers_by_abort_and_a_new_group_and_then_by_shrinking(run_job, script):
    job = script("""
        import os, sys, torch, torch.distributed as dist, pgsim
        rank = int(os.environ["RANK"])
        torch.cuda.set_device(rank)
        store, _, _ = next(dist.rendezvous("env://"))

        def start(name):
            own = dist.PrefixStore(name, store)
            dist.init_process_group("nccl", store=own, rank=rank, world_size=3, device_id=rank)

        def total(group=None):
            dist.all_reduce(x := torch.ones(1, device="cuda"), group=group)
            return x.item()

        start("first")
        try:
            with pgsim.timeout(1, "the step"):
                total()
        except TimeoutError as error:
            sys.stdout.write(f"{error}\\n")
        dist.distributed_c10d._abort_process_group()
        start("second")
        sums = [total()]
        if rank == 1:
            os._exit(0)
        sums.append(total(dist.shrink_group([1])))
        sys.stdout.write(f"sums {sums}\\n")
        dist.destroy_process_group()
    """)
    run = run_job(job, world_size=3, faults=["hang rank=2", "stall rank=0 phase=abort for=1ms"])
    assert run.exit_code == 0 and run.output.count("sums [3.0, 2.0]") == 2, run.output
    for rank in range(3):
        assert f"the step passed its limit of 1 s on rank {rank}; its comm" in run.output

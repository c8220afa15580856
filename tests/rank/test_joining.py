from conftest import JOBS


def test_forks_of_a_process_with_no_job_get_its_faults_clock_and_record(run_job):
    start = 'exec env -u PGSIM_JOB -u PGSIM_CLOCK python "$0" "$PGSIM_JOB" "$PGSIM_CLOCK"'
    faults = "hang rank=1 op=all_reduce nth=2"
    run = run_job("sh", "-c", start, JOBS / "late_joiner.py", faults=faults)
    assert (run.exit_code, run.faults[0].fired) == (1, 1), run.output
    assert 600 <= run.simulated_seconds < 700 and "Watchdog caught" in run.output
    assert (run.diagnosis.cause, run.diagnosis.culprits) == ("silent_device", [1])
    assert run.ranks[0].output.count("rank 0 has 2.0") == 1

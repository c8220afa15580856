import json
import typing

from hypothesis import given
from hypothesis import strategies as st

from pgsim.record import events
from pgsim.record.folder import RunFolder, is_own_file
from pgsim.record.log import log, read_events
from pgsim.record.processes import rank_results
from pgsim.record.state import JobState, create_state


def any_event(kind):
    fields = {name: ... for name in typing.get_type_hints(kind) if name not in ("kind", "time")}
    return st.builds(kind, **{**fields, "pid": st.integers(1, 2**22)})


def new_folder(factory):
    folder = RunFolder(factory.mktemp("run"))
    folder.job.mkdir()
    create_state(folder)
    return folder


@given(st.lists(st.one_of(*map(any_event, events.KINDS.values())), max_size=8))
def test_every_event_is_read_as_it_was_written(tmp_path_factory, written):
    folder = new_folder(tmp_path_factory)
    for event in written:
        log(event, folder)
    read = read_events(folder)
    assert [(type(e), {**vars(e), "time": 0}) for e in read] == [
        (type(e), vars(e)) for e in written
    ]
    assert folder.whole_mark.exists()


def test_a_damaged_or_foreign_line_costs_only_itself(tmp_path_factory):
    folder = new_folder(tmp_path_factory)
    good = json.dumps({"event": "note", "pid": 1, "text": "kept", "added_later": 1})
    bad = ['{"event": "no', '{"event": "note"}', '{"event": "from_the_future"}', "[]", "5", ""]
    folder.events.write_text("\n".join([*bad, good]))
    assert read_events(folder) == [events.Note("kept", pid=1)]


def test_an_id_that_is_used_again_belongs_to_a_new_attempt():
    life = [events.Launched(0, "", pid=7), events.Exit(-9, pid=7)]
    first, second = rank_results(JobState([*life, life[0], events.Exit(0, pid=7)]))
    assert (first.attempt, first.signal, first.signal_sender) == (1, "SIGKILL", "outside")
    assert (second.attempt, second.exit_code) == (2, 0)


def test_a_launched_wrapper_gives_way_to_its_child_that_takes_the_rank():
    state = JobState([events.Launched(1, "", pid=7), events.Rank(1, 2, "1@7", pid=8)])
    assert [(result.rank, result.pid) for result in rank_results(state)] == [(1, 8)]


def test_each_signal_has_its_sender():
    def sender(pid, *before):
        ranks = [events.Lineage(7, [6], pid=7), events.Rank(0, 2, "", pid=7)]
        others = [events.Keeper(pid=5), events.Rank(1, 2, "", pid=8), *before]
        ending = [events.Signal(-7, 15, pid=pid), events.Exit(-15, pid=7)]
        return rank_results(JobState([*ranks, *others, *ending]))[0].signal_sender

    senders = ["pgsim", "launcher", "itself", "rank 1", "process 9"]
    assert [sender(pid) for pid in (5, 6, 7, 8, 9)] == senders
    assert sender(8, events.Fired(0, 1, 0, "", 0, kills=True, pid=8)) == "fault"


def test_every_file_of_a_real_run_is_known_as_its_own(markup_run):
    names = [path.relative_to(markup_run.folder) for path in markup_run.folder.rglob("*")]
    assert [name for name in names if not is_own_file(name.as_posix())] == []
    assert not any(map(is_own_file, ["notes.txt", "job/output-x", "dumps/rank_1.bak"]))

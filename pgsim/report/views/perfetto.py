"""The timeline in the Trace Event format, which Perfetto opens."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any

from pgsim.report.views.timeline import Span, Timeline

# Slices of one track must nest, so calls that are in flight together take tracks of their own.
_MAX_TRACKS = 16
_MARK_TRACK = 0

_quoted = functools.lru_cache(maxsize=4096)(json.dumps)


def trace_json(timeline: Timeline) -> Iterator[str]:
    yield '{"displayTimeUnit":"ms","traceEvents":['
    for index, event in enumerate(_events(timeline)):
        yield (",\n" if index else "\n") + event
    yield "\n]}\n"


def _events(timeline: Timeline) -> Iterator[str]:
    for rank, spans in timeline.spans.items():
        yield _metadata("process_name", rank, _MARK_TRACK, name=f"rank {rank}")
        yield _metadata("process_sort_index", rank, _MARK_TRACK, sort_index=rank)
        yield _metadata("thread_name", rank, _MARK_TRACK, name="events")
        free_at: list[int] = []
        for index, span in enumerate(spans):
            start, end = _microseconds(span.call.issued), _microseconds(span.end)
            track = next((i for i, time in enumerate(free_at) if time <= start), len(free_at))
            if track == _MAX_TRACKS:
                whole = json.loads(_slice(span, rank, _MARK_TRACK, start, end, timeline.shown))
                yield from _free_slice(whole, f"{rank}-{index}")
                continue
            if track == len(free_at):
                free_at.append(end)
                yield _metadata("thread_name", rank, track + 1, name="collectives")
            free_at[track] = end
            yield _slice(span, rank, track + 1, start, end, timeline.shown)
    for mark in timeline.marks:
        where = _ids(mark.rank, _MARK_TRACK)
        event = {"name": mark.text, "cat": mark.kind, "ph": "i", "s": "t", **where}
        yield json.dumps({**event, "ts": _microseconds(mark.time)})
    for gap in timeline.gaps:
        start, end = _microseconds(gap.start), _microseconds(gap.end)
        times = {"ts": start, "dur": end - start, **_ids(gap.rank, _MARK_TRACK)}
        yield json.dumps({"name": "calls left out", "cat": "gap", "ph": "X", **times})
    for note in timeline.notes:
        yield json.dumps({"name": note, "cat": "note", "ph": "i", "s": "g", "ts": 0})


def _free_slice(whole: dict[str, Any], name: str) -> Iterator[str]:
    """The same as a start and an end, for which Perfetto finds a track itself."""
    end = whole["ts"] + whole.pop("dur")
    yield json.dumps({**whole, "ph": "b", "id2": {"local": name}})
    yield json.dumps({**whole, "ph": "e", "id2": {"local": name}, "ts": end})


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _ids(rank: int, track: int) -> dict[str, int]:
    """Perfetto keeps zero for the kernel, and wants each thread's id to be unique."""
    return {"pid": rank + 1, "tid": (rank + 1) * 10_000 + track}


def _metadata(kind: str, rank: int, track: int, **args: object) -> str:
    return json.dumps({"name": kind, "ph": "M", **_ids(rank, track), "args": args})


def _slice(
    span: Span, rank: int, track: int, start: int, end: int, shown: Callable[[str], str]
) -> str:
    """Put together by hand, which is several times as fast for a long job."""
    call, ids = span.call, _ids(rank, track)
    return (
        f'{{"name":{_quoted(call.site.op)},"cat":"{span.state}","ph":"X","ts":{start},'
        f'"dur":{end - start},"pid":{ids["pid"]},"tid":{ids["tid"]},"args":{{"seq":{call.seq},'
        f'"group":{_quoted(call.group and shown(call.group.label))},'
        f'"source":{_quoted(shown(call.site.source))}}}}}'
    )

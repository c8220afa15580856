"""The timeline in the Trace Event format, which Perfetto opens."""

import functools
import json
from collections.abc import Iterator

from pgsim.views.timeline import Span, Timeline

# Slices of one track must nest, so calls that are in flight together take tracks of their own.
_MAX_TRACKS = 16
_MARK_TRACK = 0

_quoted = functools.lru_cache(maxsize=4096)(json.dumps)


def trace_json(timeline: Timeline) -> Iterator[str]:
    yield '{"displayTimeUnit":"ms","traceEvents":['
    for index, event in enumerate(_events(timeline)):
        yield "," * bool(index) + "\n" + event
    yield "\n]}\n"


def _events(timeline: Timeline) -> Iterator[str]:
    for rank, spans in timeline.spans.items():
        yield _metadata("process_name", rank, _MARK_TRACK, name=f"rank {rank}")
        yield _metadata("process_sort_index", rank, _MARK_TRACK, sort_index=rank)
        yield _metadata("thread_name", rank, _MARK_TRACK, name="events")
        free_at: list[int] = []
        for span in spans:
            start, end = _microseconds(span.call.issued), _microseconds(span.end)
            track = next((i for i, time in enumerate(free_at) if time <= start), len(free_at))
            if track == _MAX_TRACKS:
                yield _slice(span, rank, _MARK_TRACK, start, start)
                continue
            if track == len(free_at):
                free_at.append(end)
                yield _metadata("thread_name", rank, track + 1, name="collectives")
            free_at[track] = end
            yield _slice(span, rank, track + 1, start, end)
    for mark in timeline.marks:
        where = _ids(mark.rank, _MARK_TRACK)
        event = {"name": mark.text, "cat": mark.kind, "ph": "i", "s": "t", **where}
        yield json.dumps({**event, "ts": _microseconds(mark.time)})


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _ids(rank: int, track: int) -> dict[str, int]:
    """Perfetto keeps zero for the kernel, and wants each thread's id to be unique."""
    return {"pid": rank + 1, "tid": (rank + 1) * 10_000 + track}


def _metadata(kind: str, rank: int, track: int, **args: object) -> str:
    return json.dumps({"name": kind, "ph": "M", **_ids(rank, track), "args": args})


def _slice(span: Span, rank: int, track: int, start: int, end: int) -> str:
    """Put together by hand, which is several times as fast for a long job."""
    call, ids = span.call, _ids(rank, track)
    return (
        f'{{"name":{_quoted(call.site.op)},"cat":"{span.state}","ph":"X","ts":{start},'
        f'"dur":{end - start},"pid":{ids["pid"]},"tid":{ids["tid"]},"args":{{"seq":{call.seq},'
        f'"group":{_quoted(call.group and call.group.label)},'
        f'"source":{_quoted(call.site.source)}}}}}'
    )

"""report.html: one file, with no request to any server."""

import base64
import hashlib
import re
import shlex
from pathlib import Path
from typing import Any

from pgsim.diagnosis.findings import describe
from pgsim.job.folder import RunFolder
from pgsim.job.report import Run
from pgsim.views.timeline import Timeline
from pgsim.words import duration, named

_PAGE = Path(__file__).with_name("page")
_MAX_LOG_BYTES = 400_000
_MAX_BYTES_OF_ALL_RANKS = 3_000_000
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


def report_html(run: Run, timeline: Timeline) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(duration=duration, named=named, describe=describe)
    script = (_PAGE / "timeline.js").read_text("utf-8") + (_PAGE / "page.js").read_text("utf-8")
    return environment.get_template("report.html").render(
        run=run,
        command=shlex.join(run.command),
        replay=shlex.join(["pgsim", "replay", str(run.folder)]),
        is_partial=timeline.is_partial,
        log=_job_log(run),
        data={
            **_timeline_data(timeline),
            "culprits": run.diagnosis.culprits,
            "logs": _rank_logs(run),
        },
        style=(_PAGE / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _timeline_data(timeline: Timeline) -> dict[str, Any]:
    """Each lane holds four numbers for a call, in microseconds and as changes, to keep it small."""
    kinds: dict[tuple[str, ...], int] = {}
    lanes = []
    for rank, spans in timeline.spans.items():
        numbers: list[int] = []
        time = seq = 0
        for call, end, state in spans:
            kind = call.site.op, call.group.label if call.group else "", call.site.source, state
            start = round(call.issued * 1e6)
            index = kinds.setdefault(kind, len(kinds))
            numbers += start - time, round(end * 1e6) - start, index, call.seq - seq
            time, seq = start, call.seq
        lanes.append({"rank": rank, "calls": numbers})
    return {
        "lanes": lanes,
        "kinds": list(kinds),
        "marks": timeline.marks,
        "folds": timeline.folds(),
        "end": timeline.end,
    }


def _job_log(run: Run) -> str:
    try:
        with RunFolder(run.folder).output.open("rb") as log:
            head = log.read(_MAX_LOG_BYTES // 4)
            size = log.seek(0, 2)
            skipped = log.seek(max(size - _MAX_LOG_BYTES + len(head), len(head))) - len(head)
            return _readable(
                (head + _omission(skipped).encode() + log.read()).decode(errors="replace")
            )
    except OSError:
        return ""


def _rank_logs(run: Run) -> list[tuple[str, str]]:
    most = min(_MAX_BYTES_OF_ALL_RANKS // max(len(run.ranks), 1), _MAX_LOG_BYTES)
    logs = []
    for rank in run.ranks:
        if len(text := rank.output) > most:
            text = text[: most // 4] + _omission(len(text) - most) + text[most // 4 - most :]
        attempt = f", attempt {rank.attempt}" * (run.attempts > 1)
        logs.append((f"rank {rank.rank}{attempt}", _readable(text)))
    return logs


def _omission(size: int) -> str:
    return f"\n[... {size:,} bytes are left out here; output.log has them ...]\n" * bool(size)


def _readable(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)

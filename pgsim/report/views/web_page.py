"""report.html: one file, with no request to any server."""

import base64
import hashlib
import shlex
from pathlib import Path
from typing import Any, cast

from pgsim.base.secrets import Secrets
from pgsim.base.words import duration, named
from pgsim.diagnosis.findings import describe
from pgsim.diagnosis.races import describe_access, describe_fix
from pgsim.report.run import Run
from pgsim.report.stuck import describe_wait
from pgsim.report.summary import warnings_of
from pgsim.report.views.logs import logs_of
from pgsim.report.views.terminal import plain, text_of
from pgsim.report.views.timeline import Timeline, describe_end, failure_of

_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("axis.js", "timeline.js", "log.js", "page.js")


class _Compiled(dict[str, bytes]):
    """Compiling the template would otherwise take a tenth of a warm trial's time."""

    def set(self, key: str, value: bytes, timeout: int | None = None) -> None:
        self[key] = value


_compiled = _Compiled()


def report_html(run: Run, timeline: Timeline, secrets: Secrets) -> str:
    import jinja2

    def shown(value: object) -> object:
        """Every text that the template prints passes through here, unless it is markup."""
        return plain(value, secrets) if type(value) is str else value

    def sentence(text: str) -> str:
        text = plain(text, secrets).strip()
        return text[:1].upper() + text[1:]

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=shown,
        bytecode_cache=jinja2.MemcachedBytecodeCache(cast(Any, _compiled)),
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(duration=duration, named=named, shown=shown, sentence=sentence)
    environment.filters.update(describe=describe, wait=describe_wait, end=describe_end)
    environment.filters.update(access=describe_access, fix=describe_fix)
    script = "".join((_PAGE / name).read_text("utf-8") for name in _SCRIPTS)
    logs, failure = logs_of(run, secrets), failure_of(run, timeline)
    return environment.get_template("report.html").render(
        run=run,
        warnings=list(warnings_of(run)),
        command=shlex.join(secrets.shown_command(run.command)),
        replay=shlex.join(["pgsim", "replay", secrets.hide(str(run.folder))]),
        timeline=timeline,
        failure=failure,
        log="\n".join(map(text_of, logs[0].lines)),
        data={
            **_timeline_data(timeline),
            "culprits": run.diagnosis.culprits,
            "failure": failure,
            "logs": logs,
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
        "kinds": [
            (op, timeline.shown(group), timeline.shown(source), state)
            for op, group, source, state in kinds
        ],
        "gaps": timeline.gaps,
        "marks": timeline.marks,
        "folds": timeline.folds(),
        "end": timeline.end,
    }

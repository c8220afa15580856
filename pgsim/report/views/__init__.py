"""report.html and trace.json."""

from pgsim.base.secrets import Secrets
from pgsim.record.folder import RunFolder, write_whole
from pgsim.record.history import History
from pgsim.report.run import Run
from pgsim.report.views.perfetto import trace_json
from pgsim.report.views.timeline import make_timeline
from pgsim.report.views.web_page import report_html


def write_views(run: Run, history: History, secrets: Secrets) -> None:
    folder, timeline = RunFolder(run.folder), make_timeline(run, history, secrets)
    write_whole(folder.page, report_html(run, timeline, secrets))
    write_whole(folder.perfetto_trace, trace_json(timeline))

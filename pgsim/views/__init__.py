"""report.html and trace.json."""

from pgsim.job.folder import RunFolder
from pgsim.job.report import Run
from pgsim.job.secrets import Secrets
from pgsim.record.history import History
from pgsim.views.perfetto import trace_json
from pgsim.views.timeline import make_timeline
from pgsim.views.web_page import report_html


def write_views(run: Run, history: History, secrets: Secrets) -> None:
    folder, timeline = RunFolder(run.folder), make_timeline(run, history, secrets)
    folder.write("report.html", report_html(run, timeline, secrets))
    folder.write("trace.json", trace_json(timeline))

"""`same`: whether a run printed what a clean one did. `explore` and the marker both go by it."""

import re
from collections.abc import Callable

from pgsim.base.errors import UsageError
from pgsim.base.values import shown
from pgsim.base.words import first_line
from pgsim.record.folder import RunFolder
from pgsim.report.run import Run


class Same:
    def __init__(self, pattern: str) -> None:
        try:
            self._pattern = re.compile(pattern, re.MULTILINE)
        except (re.error, TypeError) as error:
            raise UsageError(
                f"same is {shown(pattern)}; expected a regular expression ({error})"
            ) from None

    def require_match_in(self, clean: Run) -> None:
        if not self._matches(clean):
            raise UsageError(
                f"same is {self._pattern.pattern!r}, which matches nothing in the output of the "
                f"clean run; see {RunFolder(clean.folder).output}"
            )

    def obstacle(self, run: Run) -> str | None:
        if run.outcome == "completed" and run.output_bytes_dropped:
            return "its output is too long to be kept whole, so same cannot compare it"
        return None

    def difference(self, run: Run, clean: Run, brief: Callable[[str], str] = first_line) -> str:
        """Empty if there is none."""
        found, wanted = self._matches(run), self._matches(clean)
        # What is missing may have been in the part of the output that was dropped.
        if found == wanted or (run.output_bytes_dropped and found < wanted):
            return ""
        printed = brief(repr(min(found - wanted))) if found - wanted else "nothing"
        return f"it printed {printed} for {brief(repr(min(wanted - found or wanted)))}"

    def _matches(self, run: Run) -> set[str]:
        return {match[0] for match in self._pattern.finditer(run.output)}

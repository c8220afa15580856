"""When a job noticed that something was wrong, and when it was at work again."""

from pgsim.diagnosis.failures import alarms
from pgsim.record.history import History, Round


def detection_and_resumption(history: History, since: float) -> tuple[float | None, float | None]:
    """The first alarm from `since` on, and the end of the first collective that came through it."""
    for index, round_ in enumerate(history.rounds):
        # The damage itself is not yet its detection.
        silent = {i.time for i, _ in round_.incidents("device_failed", "comm_failed", "signal")}
        deaths = [
            member.end
            for incident, member in round_.incidents("signal")
            if member.end <= history.end and not incident.sender.startswith("process")
        ]
        noticed = [time for time in (*(set(alarms(round_)) - silent), *deaths) if time >= since]
        # A job that is stopped from above has noticed nothing, unless that was to restart it.
        if round_ is history.rounds[-1] and (dismissals := round_.incidents("dismissed")):
            noticed = [time for time in noticed if time < dismissals[0][0].time]
        if noticed:
            is_over = bool(round_.incidents("signal", "exit", "dismissed", "preempted"))
            ends = (
                _first_success(later, min(noticed)) for later in history.rounds[index + is_over :]
            )
            return min(noticed), min(filter(None, ends), default=None)
    return None, None


def _first_success(round_: Round, after: float) -> float | None:
    for meeting in round_.meetings.values():
        calls = list(meeting.values())
        if (
            not calls[0].is_on_host
            and len(calls) == len(calls[0].parties)
            and all(call.succeeded and call.issued > after for call in calls)
        ):
            return max(call.ended or 0 for call in calls)
    return None

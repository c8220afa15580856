"""The fault points of saves, removals and resumes: a job's calls on files, grouped by likeness."""

import dataclasses
import glob
import itertools
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pgsim.record import events
from pgsim.record.folder import RunFolder
from pgsim.record.processes import Process, rank_processes
from pgsim.record.state import JobState
from pgsim.search.points import Point, host_of

_WORD = re.compile(r"[^/.-]+")
_NUMBER = re.compile(r"[0-9]+")


class FileSurvey:
    """It is made from two clean runs. A word of a path that only one has is a random name."""

    def __init__(self, *runs: tuple[JobState, Path]) -> None:
        first, second = (
            {
                word
                for moment in state.all(events.FileMoment)
                for path in (moment.path, moment.new_path)
                for word in _words(path, folder)
            }
            for state, folder in runs
        )
        self._steady_words = first & second

    def points_in(self, state: JobState, folder: Path) -> list[Point]:
        """Those of each rank's first process, and the start of each step that follows a save."""
        processes = [p for p in rank_processes(state) if p.result.attempt == 1]
        writers = sum(any(m.changes for m in p.all(events.FileMoment)) for p in processes)
        points = []
        for process in processes:
            moments = process.all(events.FileMoment)
            found = self._points_of(process, moments, folder)
            points += [dataclasses.replace(point, is_held=writers > 1) for point in found]
            saved_in = {moment.step for moment in moments if moment.changes}
            points += [
                Point("step", moment.step, moment.rank, host=host_of(process))
                for moment in process.all(events.Moment)
                if moment.key == "step" and moment.step > 1 and moment.step - 1 in saved_in
            ]
        return list(dict.fromkeys(points))

    def resume_points_in(self, state: JobState, folder: Path) -> list[Point]:
        """What each rank's second process does before it trains."""
        return [
            point
            for process in rank_processes(state)
            if process.result.attempt == 2
            for point in self._points_of(
                process, [m for m in process.all(events.FileMoment) if not m.step], folder
            )
        ]

    def _points_of(
        self, process: Process, moments: Sequence[events.FileMoment], folder: Path
    ) -> Iterator[Point]:
        patterns = {path: self._pattern_of(path, folder) for path in {m.path for m in moments}}
        chosen = _telling_ones(moments)
        # A fault counts every call that its pattern matches, and not only the like ones.
        matching = {
            path: [pattern for pattern in set(patterns.values()) if fnmatchcase(path, pattern)]
            for path in {path for m in moments for path in (m.path, m.new_path) if path}
        }
        seen: Counter[tuple[str, str]] = Counter()
        for index, moment in enumerate(moments):
            matched = {*matching[moment.path], *matching.get(moment.new_path, ())}
            seen.update((moment.io, pattern) for pattern in matched)
            if index in chosen and (pattern := patterns[moment.path]) in matched:
                place = f"io={moment.io} path={_as_a_value(pattern)}"
                nth, attempt = seen[moment.io, pattern], process.result.attempt
                yield Point(place, nth, moment.rank, attempt, host_of(process))

    def _pattern_of(self, path: str, folder: Path) -> str:
        def loosened(word: re.Match[str]) -> str:
            is_steady = _NUMBER.sub("0", word[0]) in self._steady_words and word[0].isprintable()
            return _NUMBER.sub("*", glob.escape(word[0])) if is_steady else "*"

        start, rest = _split(path, folder)
        return re.sub(r"\*([.-]\*)+|\*+", "*", start + _WORD.sub(loosened, rest))


def _split(path: str, folder: Path) -> tuple[str, str]:
    """A pattern for the part that differs from trial to trial, and the rest."""
    scratch = os.path.realpath(RunFolder(folder).scratch)
    if path.startswith(scratch + os.sep):
        return f"*/{os.path.basename(scratch)}", path.removeprefix(scratch)
    return "", path


def _as_a_value(pattern: str) -> str:
    """A fault has no shell to expand a star, and reads better without quotes."""
    return shlex.quote(pattern) if re.search(r"""[\s'"\\]""", pattern) else pattern


def _words(path: str, folder: Path) -> list[str]:
    return [_NUMBER.sub("0", word) for word in _WORD.findall(_split(path, folder)[1])]


def _telling_ones(moments: Sequence[events.FileMoment]) -> set[int]:
    """Of a row of writes or reads of one file, the first, the middle and the last stand for all."""
    by_file: dict[str, list[int]] = {}
    for index, moment in enumerate(moments):
        by_file.setdefault(moment.path, []).append(index)
    chosen: set[int] = set()
    for indexes in by_file.values():
        for _, group in itertools.groupby(indexes, lambda index: moments[index].io):
            row = list(group)
            chosen |= {row[0], row[len(row) // 2], row[-1]}
    return chosen

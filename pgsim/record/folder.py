"""The run's folder, and the names of the files in it."""

import os
import re
import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from pgsim.base.locks import is_locked

# A process that has imported torch answers it by appending its stacks to `RunFolder.stacks`.
STACKS_SIGNAL = signal.SIGRTMAX - 4


class _Name:
    """An attribute of RunFolder that gives a path. In `name`, {} stands for a number."""

    def __init__(self, name: str) -> None:
        self._name = name
        _own_names.append(re.escape(name).replace(r"\{\}", r"\d+"))

    def __get__(self, folder: "RunFolder", _: type) -> Path:
        return folder.path / self._name


def _numbered(name: str) -> Callable[..., Path]:
    _Name(name)
    return lambda folder, *numbers: folder.path / name.format(*numbers)


# Those that torch and the preloaded library derive from the names below.
_own_names = [
    r"dumps/rank_\d+(_py_traceback)?",
    r"job/output-\d+\.(latest|older|dropped)",
    r"job/kept-\d+-\d+",
]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    report = _Name("report.json")
    page = _Name("report.html")
    perfetto_trace = _Name("trace.json")
    plan = _Name("plan.json")
    output = _Name("output.log")
    dumps = _Name("dumps")
    scratch = _Name("scratch")
    """For the job's own files, which must not be there when it starts."""

    job = _Name("job")
    """What the processes of the job share."""
    mark = _Name("job/pgsim-run")
    job_file = _Name("job/job.json")
    setup = _Name("job/setup.json")
    private = _Name("job/private.json")
    counters = _Name("job/counters")
    events = _Name("job/events.jsonl")
    whole_mark = _Name("job/events.jsonl.whole")
    """A process that cannot add to the record removes it, which works on a full disk too."""
    stacks = _Name("job/stacks")
    spawned_call = _Name("job/call")

    calls_of = _numbered("job/calls-{}-{}")
    """By rank and slot."""
    error_file_of = _numbered("job/error-{}-{}.json")
    """By rank and attempt."""
    imports_of = _numbered("job/imports-{}")
    """By rank. It is there only while the job runs."""
    output_of = _numbered("job/output-{}")
    """By process id, as is the next."""
    value_of = _numbered("job/value-{}")

    @property
    def kept_files(self) -> list[Path]:
        """What the job overwrote or removed, for a power loss to bring back."""
        return list(self.job.glob("kept-*"))

    @property
    def is_run(self) -> bool:
        return self.mark.is_file()

    @property
    def is_in_use(self) -> bool:
        return is_locked(self.path)


def is_own_file(name: str) -> bool:
    """Whether pgsim or torch may have written it. `name` is relative to the run's folder."""
    return any(re.fullmatch(own, name.removesuffix(".part")) for own in _own_names)


def is_scratch(name: str) -> bool:
    """Whether it is in this run's scratch folder, or in that of an earlier one."""
    return bool(re.fullmatch(r"scratch(-\d+)?", name.partition("/")[0]))


def write_whole(path: Path, text: str | Iterable[str]) -> None:
    """A reader sees all of the file or none of it."""
    part = path.with_name(f"{path.name}.part")
    try:
        with part.open("w", encoding="utf-8", errors="replace") as file:
            file.writelines([text] if isinstance(text, str) else text)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def write_private(path: Path, content: bytes) -> None:
    """A new file that only its owner can read."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)

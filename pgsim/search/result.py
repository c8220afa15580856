"""What a search found, and how much it covered: the result of `pgsim.explore`, and bugs.json."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pgsim.base.errors import PgsimError
from pgsim.search.points import Point


@dataclass
class Bug:
    cause: str
    detail: str
    faults: list[str]
    """The smallest plan that was found to show it."""
    folder: Path
    """Of that plan's run, for `pgsim report` and `pgsim replay`."""
    is_minimal: bool = False
    """False if the search ended before it was shrunk."""
    trials: int = 0


@dataclass(frozen=True)
class OpenTrial:
    """One that leaves a question open. Its run is kept."""

    faults: list[str]
    reason: str
    folder: Path


@dataclass
class Exploration:
    folder: Path
    seed: int
    points: list[Point]
    cut_ranks: list[int] = field(default_factory=list)
    """Those that went on beyond the last point that the survey has room for."""
    bugs: list[Bug] = field(default_factory=list)
    errors: list[OpenTrial] = field(default_factory=list)
    """Trials whose runs have errors, or that ran far longer than the others and did not end."""
    unfinished: list[OpenTrial] = field(default_factory=list)
    """Trials that were under way when the search ended. It runs them again when it resumes."""
    trials: int = 0
    unfired: int = 0
    """Trials that prove nothing, as a fault did not fire."""
    conclusive: int = 0
    """Trials that either kept the property or broke it."""
    points_covered: int = 0
    """Points at which a single fault had a conclusive trial."""
    single_faults: int = 0
    """Each kind at each point that it fits."""
    single_faults_covered: int = 0
    is_exhausted: bool = False
    """Whether every single fault has been tried, and no point was cut."""

    def to_fields(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, points=[]), dict_factory=_with_text)
        return {**fields, "points": len(self.points)}


def _with_text(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, Path) else value for name, value in fields}


class InconclusiveSearch(PgsimError):
    """It found no bug, but that proves nothing. `exploration` is what it did."""

    def __init__(self, reason: str, exploration: Exploration) -> None:
        super().__init__(reason, exploration)
        self.exploration = exploration

    def __str__(self) -> str:
        return str(self.args[0])


def require_conclusive(result: Exploration) -> None:
    if result.bugs:
        return
    if result.errors:
        first = result.errors[0]
        raise InconclusiveSearch(
            f"the search is not a pass, as the trial {' + '.join(first.faults)!r} has an error: "
            f"{first.reason}",
            result,
        )
    if not result.conclusive:
        raise InconclusiveSearch(
            "no trial ran to its end with its faults fired, so nothing is proved", result
        )

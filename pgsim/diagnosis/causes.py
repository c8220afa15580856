"""The kinds of cause. Each is declared beside its finder, and docs/diagnosis.md lists them."""

from typing import ClassVar


class Cause(str):
    """To a user it is just its name. There is one object for each, so compare them with `is`."""

    known: ClassVar[dict[str, "Cause"]] = {}

    is_direct: bool
    """Whether a fault brings it about by itself, so that it says nothing of the job's reaction."""
    is_wait: bool
    """Whether it says only who waited for whom, so that a disagreement may explain it."""
    spoils_result: bool
    """Whether a job that completes in spite of it may have a wrong result."""
    bug: str
    """If set, a search takes all findings of this cause for one bug of this name."""

    def __new__(
        cls,
        name: str,
        *,
        is_direct: bool = False,
        is_wait: bool = False,
        spoils_result: bool = False,
        bug: str = "",
    ) -> "Cause":
        cause = cls.known[name] = super().__new__(cls, name)
        cause.is_direct, cause.is_wait = is_direct, is_wait
        cause.spoils_result, cause.bug = spoils_result, bug
        return cause

    @classmethod
    def named(cls, name: str) -> "Cause":
        """A run of a later release may have one that is not known here."""
        return cls.known.get(name) or cls(name)

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return Cause.named, (str(self),)


OUT_OF_STEP = "the ranks fall out of step"

NONE = Cause("none")
NO_RANKS = Cause("no_ranks", is_direct=True)
UNKNOWN = Cause("unknown", is_direct=True, is_wait=True)

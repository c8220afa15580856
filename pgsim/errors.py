"""The errors that pgsim raises on purpose. Each message says how to put things right."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pgsim.job.report import Run


class PgsimError(RuntimeError):
    """pgsim cannot do what was asked, for instance because a compiler is missing."""


class UsageError(PgsimError, ValueError):
    """A fault, a plan or an option is wrong. Nothing has been started."""


class NewerFormatError(UsageError):
    """A plan or a run was stored by a later release."""


class RunError(PgsimError):
    """A run proves nothing, or did not have the outcome that was expected."""

    def __init__(self, message: str, run: "Run") -> None:
        super().__init__(message)
        self.run = run

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.run)


class Interrupted(BaseException):
    """The `pgsim` command got a signal that asks it to stop."""

    def __init__(self, number: int) -> None:
        self.number = number

"""The errors that pgsim raises on purpose. Each message says how to put things right."""


class PgsimError(RuntimeError):
    """pgsim cannot do what was asked, for instance because a compiler is missing."""


class UsageError(PgsimError, ValueError):
    """A fault, a plan or an option is wrong. Nothing has been started."""


class NewerFormatError(UsageError):
    """A plan or a run was stored by a later release."""


class Interrupted(BaseException):
    """The `pgsim` command got a signal that asks it to stop."""

    def __init__(self, number: int) -> None:
        self.number = number

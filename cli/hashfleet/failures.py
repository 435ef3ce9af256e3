"""Reports a failure as one line on stderr and an exit status."""


class CommandError(Exception):
    """An error that the user can fix."""

    def __init__(self, message: str, *, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class NoAnswer(CommandError):
    """The coordinator or its database is unreachable. The same call may work later."""

"""The errors that rlckpt raises on purpose."""

PAST_A_LIMIT = "if you trust it, load it under its own Ray, and save it without what is that large"


class RlckptError(Exception):
    """The job could not be done: one line that names the cause, and something to try."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class UnsupportedError(RlckptError):
    """The checkpoint is sound, but there is no way from its release to the target."""


def explain(error: Exception) -> tuple[str, str | None]:
    """The cause and the hint that a user is shown."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}", "check that path, and its permissions"
    return str(error), getattr(error, "hint", None)

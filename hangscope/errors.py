"""The one error that users see."""


class HangscopeError(Exception):
    """An error that the user can put right, with its cause and its remedy."""

    status = 2  # that the command exits with

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"

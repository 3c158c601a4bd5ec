"""What the command's exit status means."""

from enum import IntEnum


class ExitCode(IntEnum):
    FAILED = 1
    MISTAKE = 2  # as for a wrong option
    NOT_FOUND = 3
    CONFLICT = 4
    UNAVAILABLE = 5
    TIMED_OUT = 6


def exit_code_for(error: Exception) -> ExitCode | None:
    """None for an error that is a bug, and deserves its traceback."""
    from toolq import errors

    codes: dict[type[Exception], ExitCode] = {
        errors.ConfigurationError: ExitCode.MISTAKE,
        errors.InvalidInput: ExitCode.MISTAKE,
        errors.NotFound: ExitCode.NOT_FOUND,
        errors.Conflict: ExitCode.CONFLICT,
        errors.Unavailable: ExitCode.UNAVAILABLE,
        errors.ToolqError: ExitCode.FAILED,
        TimeoutError: ExitCode.TIMED_OUT,
    }
    return next((code for kind, code in codes.items() if isinstance(error, kind)), None)

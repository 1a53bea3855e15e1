"""The error that is shown to users as one line, with no traceback."""


class InputError(ValueError):
    """A message, file or setting cannot be used. The text names the cause."""


def explained(error: Exception) -> str:
    """Return one line: for a fault that was not foreseen, with its type."""
    return str(error) if isinstance(error, InputError | OSError) else repr(error)

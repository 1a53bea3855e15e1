"""The error that is shown to users as one line, with no traceback."""


class InputError(ValueError):
    """A message, file or setting cannot be used. The text names the cause."""

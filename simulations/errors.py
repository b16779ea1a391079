"""The error that a user can mend."""


class InputError(ValueError):
    """A mistake in a setting or a file. The message is one sentence with the cause and the cure."""

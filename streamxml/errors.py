"""Failures that a user can act on. Each message names its cause."""


class StreamxmlError(Exception):
    """The base of every error that streamxml raises on purpose."""

    exit_code = 1


class SettingsError(StreamxmlError, ValueError):
    """A setting is unknown, out of range or at odds with another."""

    exit_code = 2


class InputError(StreamxmlError, ValueError):
    """An event, a file or a whole stream cannot be read."""

    exit_code = 3


class StateError(StreamxmlError):
    """Saved state is damaged, unwritable or does not match the settings."""

    exit_code = 4

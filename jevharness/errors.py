"""Errors that a user can fix. Each message names the cause and the cure."""


class JevharnessError(Exception):
    """Something is wrong with what jevharness was given."""


class ConfigError(JevharnessError, ValueError):
    """The configuration cannot be used."""


class LogError(JevharnessError):
    """Logs cannot be read."""


class HomeError(JevharnessError):
    """A model or the journal cannot be opened."""


class WireError(JevharnessError):
    """A request or reply does not have its format's shape."""

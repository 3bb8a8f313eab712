"""Errors that a person can act on. The command line prints them without a traceback."""


class PigeonError(Exception):
    """An error whose message names the cause and the fix, and holds no secret."""

    exit_code = 1


class UsageError(PigeonError):
    exit_code = 2


class ConfigError(PigeonError):
    exit_code = 78  # EX_CONFIG


class Unavailable(PigeonError):
    """Something that we depend on cannot be used now: a server, the sandbox, the state folder."""

    exit_code = 69  # EX_UNAVAILABLE

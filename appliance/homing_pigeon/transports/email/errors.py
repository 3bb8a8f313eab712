"""The error that passwords and OAuth tokens have in common."""

from homing_pigeon.transports.interface import TransportError


class SignInRefused(TransportError):
    """The server answered, and did not accept our password or token."""

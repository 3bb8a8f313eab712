"""The error that passwords and OAuth tokens have in common."""

from homing_pigeon.transports.interface import TransportError


class SignInRefused(TransportError):
    """The server answered, and did not accept our password or token."""


class SendingLimitReached(TransportError):
    """The provider takes no more mail from this account for now, as after Gmail's 500 in a day."""

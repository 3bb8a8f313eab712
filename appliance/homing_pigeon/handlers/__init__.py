"""One module for each verb of the wire protocol. Each has the verb's name, and a function `handle`."""

from importlib import import_module

from homing_pigeon.handlers.request import Services, VerifiedRequest
from homing_pigeon.transports.interface import Receipt


def dispatch(request: VerifiedRequest, services: Services) -> Receipt:
    """The verb is one of `protocol.framing.REPLY_VERBS`, since no other request verifies."""
    receipt: Receipt = import_module(f"{__name__}.{request.subject.verb}").handle(request, services)
    return receipt

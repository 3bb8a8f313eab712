"""What a sender learns about a job. All text that comes from its output or files leaves through `Lens.show`."""

from homing_pigeon.disclosure.service import Disclosure

__all__ = ["Disclosure"]

"""Each soak has a short size for the ordinary suite, and a full one for `PIGEON_SOAK=full`."""

import os

import pytest

FULL = os.environ.get("PIGEON_SOAK") == "full"


def sized(short, full):
    return full if FULL else short


def full_only(test):
    """For a test that must wait out the runner's real timeouts. The ordinary suite does not collect it."""
    test.__test__ = FULL
    return test


TIMEOUT_SEC = sized(60, 300)
BOUNDED = pytest.mark.timeout(sized(180, 3600))

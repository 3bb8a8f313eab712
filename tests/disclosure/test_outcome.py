"""A stored outcome reads back as it was written."""

import time

from homing_pigeon.disclosure.outcome import JobOutcome
from homing_pigeon.execution.run import Ending


def test_the_time_of_completion_is_stored(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    outcome = JobOutcome("job", "exec", "digest", Ending(0, 0.5))
    stored = outcome.dump()
    monkeypatch.setattr(time, "time", lambda: 1_800_000_060)
    assert JobOutcome.load(stored) == outcome

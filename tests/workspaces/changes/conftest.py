import itertools
from contextlib import contextmanager

import pytest

from homing_pigeon.workspaces.changes import index
from homing_pigeon.workspaces.changes.tracker import TrackedTree, Tracker


class Bench:
    """A folder and its tracker. Jobs change `work`, which under review is not `real`."""

    def __init__(self, folder, review=False, **options):
        self.real, self.store = folder / "real", folder / "store"
        self.real.mkdir(parents=True)
        self.work = self.store / "layer" if review else self.real
        self._options, self._numbers = {"real": self.real if review else None}, itertools.count()
        self.tracker = None
        self.reopen(**options)

    def reopen(self, **options):
        """As after a restart."""
        if self.tracker:
            self.tracker.close()
        self._options |= options
        self.tracker = Tracker(TrackedTree(self.work, self.store, **self._options))

    @contextmanager
    def job(self, key="k"):
        self.tracker.begin(job_id := f"job-{next(self._numbers)}", key)
        try:
            yield job_id
        finally:
            self.summary = self.tracker.end()

    def undo(self, job_id, key="k"):
        with self.job(key) as own_id:
            _, self.left = self.tracker.undo(job_id, key)
        return own_id


@pytest.fixture(params=["by scanning", "by events"])
def make_bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "SMALL_TREE", -1 if request.param == "by events" else 10**6)
    monkeypatch.setattr("os.fsync", lambda _descriptor: None)
    made = []

    def make(**options):
        made.append(Bench(tmp_path / str(len(made)), **options))
        return made[-1]

    yield make
    for bench in made:
        bench.tracker.close()

"""These tests run on every system. Elsewhere than on Linux, run them with `--confcutdir tests/portable`."""

import sys

import pytest

from tests.support.portable import PORTABLE
from tests.support.runners import Runner

collect_ignore = ["test_unix.py"] if sys.platform == "win32" else ["test_windows.py"]
collect_ignore += [] if sys.platform == "linux" else ["test_conda.py"]


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """A running runner on the portable backend. Its jobs are in Python, which every system here has."""
    runner = Runner(tmp_path_factory.mktemp("portable") / "a box", **PORTABLE, workers=2).start()
    yield runner
    runner.stop()


@pytest.fixture
def new_box(tmp_path):
    """Makes one runner of the test's own, which is not started."""
    made = []

    def make(**settings):
        made.append(Runner(tmp_path / "box", **PORTABLE | settings))
        return made[0]

    yield make
    for runner in made:
        runner.stop()

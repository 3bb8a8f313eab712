import pytest

from tests.support.providers import Provider
from tests.support.runners import SANDBOX, Runner


@pytest.fixture(scope="session")
def agent_box(tmp_path_factory):
    """A sandboxed box that the agent's tests share. Leave its settings alone."""
    runner = Runner(tmp_path_factory.mktemp("agent-box"), security=SANDBOX).start()
    yield runner
    runner.stop()


@pytest.fixture
def provider():
    with Provider() as started:
        yield started

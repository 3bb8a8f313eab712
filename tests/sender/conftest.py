import pytest

from tests.support.mcp_host import connected, over_stdio


@pytest.fixture(scope="module")
def host(runner):
    """An MCP host connected to the module's runner."""
    with connected(over_stdio(runner.config_file)) as host:
        yield host

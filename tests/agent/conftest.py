import gc

import pytest
import trustme

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import mcp_server
from homing_pigeon.sender.tools.declaring import tools_of
from tests.support.providers import Provider
from tests.support.runners import SANDBOX, Runner

_TOOLS = {}


@pytest.fixture(scope="session")
def agent_box(tmp_path_factory):
    """A sandboxed box that the agent's tests share. Leave its settings alone.

    Beside the default key, `online` may reach a host, and `asker` may ask for one, as the key of `init` may.
    """
    policies = {"online": {"allowed_hosts": ["a.test"]}, "asker": {"may_ask": True}}
    settings = {"additional_secrets": {name: new_secret() for name in policies}, "key_policies": policies}
    settings["folders"] = {"project": {"path": str(tmp_path_factory.mktemp("project")), "writable": True}}
    runner = Runner(tmp_path_factory.mktemp("agent-box"), security=SANDBOX, **settings).start()
    yield runner
    runner.stop()


@pytest.fixture(scope="session")
def unsandboxed_box(tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("unsandboxed")).start()
    yield runner
    runner.stop()


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture(scope="module", autouse=True)
def cheap_restarts():
    """These tests start the assistant some hundred times in one process, so its tools' schemas are built only once."""

    def known_tools_of(group):
        if type(group) not in _TOOLS:
            _TOOLS[type(group)] = list(tools_of(group))
        return [tool.model_copy(update={"fn": getattr(group, tool.name)}) for tool in _TOOLS[type(group)]]

    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)  # as in the real program; each full collection walks all of the SDKs' types
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mcp_server, "tools_of", known_tools_of)
        yield
    gc.set_threshold(*thresholds)


@pytest.fixture(scope="session")
def one_authority(tmp_path_factory):
    trustme.CA().cert_pem.write_to_path(path := tmp_path_factory.mktemp("trust") / "ca.pem")
    return path


@pytest.fixture(autouse=True)
def small_trust_store(one_authority, monkeypatch):
    """Each new client of a model reads all trusted certificates, and the stand-ins need none."""
    monkeypatch.setenv("SSL_CERT_FILE", str(one_authority))

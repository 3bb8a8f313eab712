"""The official TypeScript clients and the MCP conformance suite. `make test-peers` runs these, with Node 22."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.gateways import Gateway, caddy
from tests.support.runners import free_port

pytestmark = [pytest.mark.npm_peers, pytest.mark.needs("node", "npm", "caddy")]

# The suite's other server scenarios call its own sample tools, resources and prompts, or need features that we lack.
SCENARIOS = (
    *("server-initialize", "ping", "tools-list", "resources-list", "prompts-list"),
    *("server-sse-multiple-streams", "dns-rebinding-protection"),
)


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    folder = shutil.copytree(Path(__file__).with_name("peers"), tmp_path_factory.mktemp("npm") / "peers")
    subprocess.run(["npm", "install", "--ignore-scripts", "--no-audit", "--silent"], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def with_token(tmp_path_factory, box):
    """An address that adds a bearer token to each request, because the suite cannot sign in."""
    folder, port = tmp_path_factory.mktemp("conformance"), free_port()
    with Gateway(folder, box.sender_config, url=f"http://localhost:{port}") as gateway:
        proxy = f'reverse_proxy 127.0.0.1:{gateway.port} {{\n header_up Authorization "Bearer {gateway.token()}"\n}}'
        with caddy(folder, port, f"http://:{port} {{\n bind 127.0.0.1\n {proxy}\n}}"):
            yield f"{gateway.url}/mcp"


@pytest.mark.parametrize(("generation", "version"), [("1", "2025-11-25"), ("2", "2026-07-28")])
def test_a_typescript_client_signs_in_calls_and_refreshes(peers, behind_tls, ca_file, generation, version):
    with subprocess.Popen(
        ["node", peers / "sign_in.js", generation, f"{behind_tls.url}/mcp"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"NODE_EXTRA_CA_CERTS": str(ca_file)},
    ) as client:
        answer = behind_tls.consent(client.stdout.readline().strip(), behind_tls.pair())
        outcome = json.loads(client.communicate(answer.headers["Location"], timeout=60)[0])
    assert (outcome["version"], outcome["refreshed"]) == (version, True)
    assert "run_script" in outcome["tools"]
    assert outcome["result"]["structuredContent"]["stdout"] == "1042\n"


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_conformance(peers, with_token, scenario):
    command = [peers / "node_modules/.bin/conformance", "server", "--url", with_token, "--scenario", scenario]
    done = subprocess.run(command, cwd=peers, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout[-3000:]
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed, 0 warnings", done.stdout), done.stdout[-3000:]

"""The tools through the gateway, with the official Python client behind real TLS."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
import requests
from mcp import Client
from mcp.client.oauth import BrowserAuth, ServerSettings
from mcp.client.streamable_http import streamable_http_client

from homing_pigeon.config.loading import load_settings
from homing_pigeon.sender.mcp_server import build_server
from tests.support.boxes import wait_for
from tests.support.gateways import HELLO
from tests.support.runners import free_port


@pytest.mark.needs("caddy")
@pytest.mark.parametrize(
    ("mode", "version", "by_document"), [("legacy", "2025-11-25", False), ("auto", "2026-07-28", True)]
)
def test_the_official_client_signs_in_calls_and_refreshes(
    behind_tls, ca_file, publish, monkeypatch, mode, version, by_document
):
    gateway, consents = behind_tls, []
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_file))

    def browse(address):
        authorization = requests.get(address, allow_redirects=False).headers["Location"]
        consents.append(gateway.consent(authorization, gateway.pair()))
        requests.get(consents[-1].headers["Location"])

    async def open_url(address):
        asyncio.get_running_loop().run_in_executor(None, browse, address)

    async def use():
        fixed = ServerSettings(redirect_uri=f"http://127.0.0.1:{free_port()}/callback", allow_fixed_redirect_uri=True)
        document = {"client_metadata_url": publish(), "server_settings": {f"{gateway.url}/mcp": fixed}}
        auth = BrowserAuth("Official", open_url=open_url, **(document if by_document else {}))
        async with (
            httpx2.AsyncClient(auth=auth, timeout=60) as http,
            Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client,
        ):
            assert client.protocol_version == version
            over_stdio = await build_server(load_settings(gateway.config_file), "", None).list_tools()
            assert [tool.name for tool in (await client.list_tools()).tools] == [tool.name for tool in over_stdio]
            gateway.sql("UPDATE access_tokens SET expires_at = expires_at - 3601")
            return await client.call_tool("run_script", {"script": "echo $((1000 + 42))"})

    assert asyncio.run(use()).structured_content["stdout"] == "1042\n"
    assert len(consents) == 1
    assert gateway.sql("SELECT client_id FROM grants ORDER BY id DESC")[0][0].startswith("https") == by_document


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_older_protocol_versions_are_served(gateway, version):
    assert (
        f'"protocolVersion":"{version}"'
        in gateway.mcp(gateway.token(), params=HELLO | {"protocolVersion": version}).text
    )


def test_a_session_that_the_client_ended_stays_ended(gateway):
    token = gateway.token()
    session = gateway.open_session(token)
    assert gateway.http.delete(f"{gateway.local}/mcp", headers=session | {"Authorization": f"Bearer {token}"}).ok
    assert gateway.mcp(token, "tools/list", {}, **session).status_code == 404


def test_a_call_is_cancelled_only_by_its_own_client_and_holds_up_no_other(gateway, tmp_path):
    token, other, file = gateway.token(), gateway.token(), tmp_path / "pid"
    session = gateway.open_session(token)
    call = {"name": "run_script", "arguments": {"script": f"echo $$ > {file}; exec sleep 40"}}
    with ThreadPoolExecutor() as pool:
        pool.submit(gateway.mcp, token, "tools/call", call, 7, **session)
        job = psutil.Process(int(wait_for(lambda: file.exists() and file.read_text(), "the job")))
        gateway.mcp(other, "notifications/cancelled", {"requestId": 7}, None, **session)
        assert "1042" in gateway.run(other, "echo $((1000 + 42))")
        assert job.is_running()
        gateway.mcp(token, "notifications/cancelled", {"requestId": 7}, None, **session)
        wait_for(lambda: not job.is_running(), "the job's end", 20)

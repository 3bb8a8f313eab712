"""One box and one gateway, whose public address is a real TLS proxy, shared by the gateway's tests."""

import json

import pytest

from tests.support.gateways import CALLBACK, Gateway, box_with_key, tls_proxy
from tests.support.runners import free_port
from tests.support.web import Site


@pytest.fixture(scope="package")
def ca_file(tmp_path_factory):
    return tmp_path_factory.mktemp("trust") / "ca.pem"


@pytest.fixture(scope="package")
def site(ca_file):
    """Where clients publish their metadata documents."""
    with Site({}, ca_file) as site:
        yield site


@pytest.fixture
def publish(site):
    def publish(on=site, **changes):
        path = f"/client-{len(on.pages)}.json"
        document = {"client_id": on.url + path, "client_name": "Published", "redirect_uris": [CALLBACK]} | changes
        on.pages[path] = json.dumps(document).encode()
        return on.url + path

    return publish


@pytest.fixture(scope="package")
def box(tmp_path_factory):
    folders = {"diary": {"path": str(tmp_path_factory.mktemp("diary")), "writable": True}}
    with box_with_key(tmp_path_factory.mktemp("box"), folders=folders, workers=2) as (runner, config):
        runner.sender_config = config
        yield runner


@pytest.fixture(scope="package")
def gateway(tmp_path_factory, box, site, ca_file):
    config = box.sender_config | {"allowed_download_hosts": [f"127.0.0.1:{site.port}"]}
    flags = "--allow-redirect", "https://mine.example/back/*"
    options = {"url": f"https://localhost:{free_port()}", "env": {"SSL_CERT_FILE": str(ca_file)}}
    with Gateway(tmp_path_factory.mktemp("gateway"), config, *flags, **options) as gateway:
        yield gateway
    assert "Traceback" not in gateway.log


@pytest.fixture(scope="package")
def behind_tls(tmp_path_factory, gateway, ca_file):
    with tls_proxy(tmp_path_factory.mktemp("caddy"), int(gateway.url.rpartition(":")[2]), gateway.port, ca_file):
        yield gateway

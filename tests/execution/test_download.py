import hashlib
import io
import socket
from ipaddress import ip_address

import pytest

from homing_pigeon.execution.network import download as downloading
from homing_pigeon.execution.network.addresses import HostList, is_public
from homing_pigeon.execution.network.download import DownloadError, download
from tests.support.web import Site

SCRIPT = b"cat data/in.txt"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with Site({"/script": SCRIPT, "/data": b"from afar"}, tmp_path / "ca.pem") as serving:
        yield serving


def fetch(url, limit=100, allowed_hosts=("127.0.0.1",), **options):
    download(url, sink := io.BytesIO(), limit=limit, allowed_hosts=allowed_hosts, **options)
    return sink.getvalue()


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.16.0.1",
        "192.168.0.1",
        "169.254.0.9",
        "100.64.0.1",
        "224.0.0.1",
        "::1",
        "::",
        "fe80::1",
        "fd00::1",
        "::ffff:127.0.0.1",
        "::127.0.0.1",
        "64:ff9b::a00:1",
        "2002:7f00:1::",
    ],
)
def test_private_addresses_are_known(address):
    assert not is_public(ip_address(address))


def test_public_addresses_are_known():
    assert all(is_public(ip_address(address)) for address in ("93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"))


def test_host_list_matches_whole_names_and_ports():
    hosts = HostList(["Example.org", "*.example.net", "example.com:443", "10.0.0.0/8", "[::1]:80"])
    assert all(hosts.names(*place) for place in [("EXAMPLE.org.", 1), ("a.b.example.net", 1), ("example.com", 443)])
    assert not any(hosts.names(*place) for place in [("a.example.org", 1), ("badexample.net", 1), ("example.com", 80)])
    assert [hosts.covers(ip_address(a), p) for a, p in [("10.9.9.9", 1), ("::1", 80), ("::1", 81)]] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1"])
def test_loopback_is_refused_before_any_request_however_it_is_spelt(site, host):
    with pytest.raises(DownloadError, match="allowed_download_hosts"):
        fetch(f"https://{host}:{site.port}/data", allowed_hosts=())
    assert site.requests == []


def test_each_redirect_is_checked_anew(site, tmp_path):
    with Site({"/data": b"inner"}, tmp_path / "ca.pem") as inner:
        site.pages |= {"/near": (302, {"Location": "data"}), "/far": (302, {"Location": f"{inner.url}/data"})}
        site.pages |= {
            "/plain": (302, {"Location": f"http://127.0.0.1:{site.port}/"}),
            "/loop": (302, {"Location": "loop"}),
        }
        only_outer = [f"127.0.0.1:{site.port}"]
        assert fetch(f"{site.url}/near", allowed_hosts=only_outer) == b"from afar"
        for path, named in [("far", "private"), ("plain", "https"), ("loop", "redirects")]:
            with pytest.raises(DownloadError, match=named):
                fetch(f"{site.url}/{path}", allowed_hosts=only_outer)
        assert inner.requests == []


@pytest.mark.parametrize(
    ("path", "options", "named"),
    [
        ("data", {"limit": 8}, "larger"),
        ("data", {"sha384": "0" * 96}, "SHA-384"),
        ("absent?token=hush", {}, "404"),
        ("short", {}, "cut short"),
        ("huge", {}, "larger"),
    ],
)
def test_bad_download_says_why_without_its_url(site, path, options, named):
    site.pages |= {"/short": (200, {"Content-Length": "50"}), "/huge": (200, {"Content-Length": str(10**12)})}
    with pytest.raises(DownloadError, match=named) as raised:
        fetch(f"{site.url}/{path}", **options)
    assert "hush" not in str(raised.value)


def test_untrusted_certificate_is_refused(site, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(DownloadError, match="CERTIFICATE_VERIFY_FAILED"):
        fetch(f"{site.url}/data")


def test_deadline_ends_a_server_that_accepts_and_says_nothing(monkeypatch):
    monkeypatch.setattr(downloading, "DEADLINE_SEC", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(DownloadError):
        fetch(f"https://127.0.0.1:{silent.getsockname()[1]}/")


def test_job_runs_a_downloaded_script_on_a_downloaded_file(site, make_runner):
    runner = make_runner(allowed_download_hosts=["127.0.0.1"])
    files = [{"name": "data/in.txt", "url": f"{site.url}/data", "sha384": hashlib.sha384(b"from afar").hexdigest()}]
    job = {"script_url": f"{site.url}/script", "script_sha384": hashlib.sha384(SCRIPT).hexdigest(), "files": files}
    assert runner.run("echo the URL wins", **job)["stdout"] == "from afar"
    assert "does not match" in runner.run(None, **job | {"files": [files[0] | {"sha384": "0" * 96}]})["stderr"]
    runner.reconfigure(allowed_download_hosts=[])
    assert "allowed_download_hosts" in runner.run(None, **job)["stderr"]

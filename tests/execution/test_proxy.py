import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.execution.network.proxy import JobProxy
from homing_pigeon.execution.network.proxy_request import parse_request
from homing_pigeon.sender import Client, inline_file
from tests.support.runners import SANDBOX, free_port
from tests.support.web import Site


def allowing(*hosts):
    return SANDBOX | {"confinement": {"allowed_hosts": list(hosts)}}


@pytest.mark.needs("bwrap", "curl")
def test_only_listed_hosts_are_reached_and_a_refusal_names_the_host(make_runner, tmp_path):
    with Site({"/": b"plain"}) as plain, Site({"/": b"secure"}, tmp_path / "ca") as secure, Site({"/": b"x"}) as other:
        runner = make_runner(security=allowing(f"localhost:{plain.port}", f"127.0.0.1:{secure.port}"))
        script = f"""
            curl -s http://localhost:{plain.port}/; curl -s --cacert ca {secure.url}/; echo
            curl -s {other.url}/; curl -s --noproxy '*' {plain.url}/ || echo no way round"""
        result = runner.run(script, files=[inline_file("ca", (tmp_path / "ca").read_bytes())])
        refusal = f"127.0.0.1:{other.port} is not in allowed_hosts"
        assert result["stdout"] == f"plainsecure\npigeon: {refusal}\nno way round\n"
        assert (result["refused_hosts"], other.requests, refusal in runner.log) == (["127.0.0.1"], [], True)


@pytest.mark.needs("bwrap", "git")
def test_git_finds_the_proxy_by_itself(make_runner, tmp_path):
    commit = "git -c user.name=test -c user.email=test@example.invalid commit -qm served --allow-empty"
    subprocess.run(f"git init -q && {commit} && git update-server-info", shell=True, cwd=tmp_path, check=True)
    served = tmp_path / ".git"
    pages = {f"/app/{path.relative_to(served)}": path.read_bytes() for path in served.rglob("*") if path.is_file()}
    with Site(pages) as forge:
        runner = make_runner(security=allowing(f"127.0.0.1:{forge.port}"))
        assert runner.run(f"git clone -q {forge.url}/app && git -C app log --format=%s")["stdout"] == "served\n"


@pytest.mark.needs("bwrap", "curl")
def test_one_keys_list_is_not_anothers_and_never_opens_the_exporter(make_runner):
    port = free_port()
    keys = {"additional_secrets": {"dev": new_secret()}, "key_policies": {"dev": {"allowed_hosts": ["127.0.0.1"]}}}
    runner = make_runner(security=SANDBOX, metrics={"port": port}, **keys)
    with Site({"/": b"hello"}) as site, Client.from_config(runner.config_file, key_id="dev") as dev:
        assert dev.run(f"curl -s {site.url}/").stdout == "hello"
        assert runner.run(f"curl -s {site.url}/")["exit_code"] == 7
        assert "403" in dev.run(f"curl -fsS http://127.0.0.1:{port}/metrics").stderr


@pytest.mark.needs("bwrap", "curl")
def test_open_network_still_confines_files(make_runner):
    runner = make_runner(security=SANDBOX | {"confinement": {"network": "open"}})
    with Site({"/": b"hello"}) as site:
        assert runner.run(f"curl -s {site.url}/; cat {runner.config_file}")["stdout"] == "hello"


def test_listed_name_with_a_private_address_is_refused_and_an_unlisted_one_is_never_looked_up(monkeypatch):
    lookups = []
    monkeypatch.setattr("socket.getaddrinfo", lambda host, port, **_: lookups.append(host) or [(("127.0.0.1", port),)])
    proxy = JobProxy("job", lambda: ["*.example.test"], ())
    for host, why in [("inner.example.test", "private address"), ("data.elsewhere.test", "not in allowed_hosts")]:
        with pytest.raises(PermissionError, match=why):
            proxy._dial(parse_request(f"CONNECT {host}:{free_port()} HTTP/1.1".encode()))
    assert lookups == ["inner.example.test"]


def test_plain_request_goes_on_with_the_host_that_was_checked():
    request = parse_request(
        b"GET http://A.test:81?q HTTP/1.1\r\nHost: other.test\r\nProxy-Connection: x\r\nAccept: */*"
    )
    assert request == ("a.test", 81, b"GET /?q HTTP/1.1\r\nHost: A.test:81\r\nConnection: close\r\nAccept: */*\r\n\r\n")


@given(
    st.lists(
        st.sampled_from(
            [
                b"GET ",
                b"CONNECT ",
                b"http://",
                b"a.test",
                b"@",
                b":",
                b"80",
                b"/",
                b" HTTP/1.1",
                b"\r\n",
                b"\n",
                b"Host: b",
                b"[::1]",
            ]
        )
    )
)
def test_any_head_is_refused_or_names_one_clean_host(pieces):
    try:
        request = parse_request(b"".join(pieces))
    except ValueError:
        return
    assert not set(request.host) & set("@/ \n")
    assert request.forward is None or request.forward.count(b"\nHost:") == 1

"""Services through a real sandboxed runner."""

import itertools
import json
import os
import secrets
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from homing_pigeon.oracle.watch.attribution import Attribution, RunningJob
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.consoles import Console
from tests.support.mcp_host import in_process
from tests.support.runners import PIGEON, SANDBOX, Runner, free_port

pytestmark = pytest.mark.needs("bwrap", "curl")
PORT = free_port()
SERVE = f"exec python3 -m http.server {PORT} --bind 127.0.0.1"
FETCH = f"curl -fsS -m 20 http://localhost:{PORT}/page"
REFUSED = 7  # curl's exit code
TOKEN = "ghp_" + "Zk3vQ8rT1mWx" * 3
# The watch allows a key that the script names or makes, so this one is spelled backwards.
PEM = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEowIBAAKCAQEAx7Qk" * 8 + "\n-----END RSA PRIVATE KEY-----\n"
WRITE_KEY = f"python3 -c \"open('id', 'w').write({PEM[::-1]!r}[::-1])\""
NUMBERS = itertools.count()
POLICIES = {
    "dev": {"max_services": 2},
    "other": {"max_services": 1, "allowed_hosts": ["127.0.0.1:9"]},
    "plain": {},
    "redacted": {"max_services": 1, "max_result_view": "redacted"},
    "summary": {"max_services": 1, "max_result_view": "summary"},
    "asked": {"max_services": 1, "approval": "always"},
    "pinned": {"max_services": 1, "allowed_script_sha384": ["0" * 96], "allowed_workspaces": ["*"]},
    "brief": {"max_services": 1, "max_timeout_sec": 2},
}


def settings(**more):
    keys = {name: secrets.token_hex(32) for name in POLICIES}
    limits = {"workers": 1, "max_workspaces": 100, "remediation_sample_sec": 0.2, "max_workspace_bytes": 2_000_000}
    guards = {"security": SANDBOX, "judge": "enforce", "remediation_mode": "deterministic"}
    return {"additional_secrets": keys, "key_policies": POLICIES} | limits | guards | more


def client_of(runner, key):
    return Client.from_config(runner.config_file, key_id=key)


def service_id(result):
    assert result.ok, result.members
    return result.members["service"]["job_id"]


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("box") / "runner", **settings()).start()
    yield runner
    runner.stop()


@pytest.fixture
def key(box):
    """Gives a client for a key, and afterwards ends the services that the key has left."""
    clients = {}
    yield lambda name: clients.get(name) or clients.setdefault(name, client_of(box, name))
    for client in clients.values():
        with client:
            for service in client.box_info().members["info"]["services"]:
                client.cancel(service["job_id"])
                client.wait(service["job_id"], 30)


@pytest.fixture
def dev(key):
    return key("dev")


@pytest.fixture
def site():
    return f"site{next(NUMBERS)}"


def serve(client, workspace, name="web"):
    return client.start_service(workspace, name, f"echo served > page; {SERVE}", ports=[PORT])


def test_only_that_keys_jobs_in_that_workspace_reach_it(box, dev, key, site):
    started = serve(dev, site)
    assert started.members["changes"]["added"] == ["page"]
    assert dev.run(FETCH, workspace=site).stdout == "served\n"  # on the only worker, and in the same workspace
    steps = [{"name": host, "run": FETCH.replace("localhost", host)} for host in ("127.0.0.1", "localhost")]
    assert dev.run(steps=steps, workspace=site).stdout == "served\n" * 2
    assert dev.run(FETCH, workspace=f"{site}-too").exit_code == REFUSED
    assert dev.run(FETCH).exit_code == REFUSED
    assert key("plain").run(FETCH, workspace=site).exit_code == REFUSED
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", PORT))
    assert [each for each in psutil.Process(box.process.pid).net_connections() if each.status == "LISTEN"] == []

    assert "GET /page" in dev.service_logs(site, "web").stdout
    key("other").run("true", workspace=site)
    assert "no service web" in key("other").service_logs(site, "web").stderr
    assert key("other").stop_service(site, "web").exit_code == 1
    assert "First stop the services" in dev.delete_workspace(site).stderr
    assert [each["name"] for each in dev.box_info().members["info"]["services"]] == ["web"]
    assert key("other").box_info().members["info"]["services"] == []

    assert dev.stop_service(site, "web").members["service"]["state"] == "ended"
    assert dev.wait(service_id(started), 30).members["cancelled"]
    assert dev.run(FETCH, workspace=site).exit_code == REFUSED
    assert "GET /page" in dev.service_logs(site, "web").stdout


def test_a_job_whose_proxy_handles_localhost_reaches_it(key, site):
    serve(key("other"), site)
    assert key("other").run(FETCH, workspace=site).stdout == "served\n"


def test_a_service_reaches_an_earlier_one_even_after_that_was_started_again(dev, site):
    serve(dev, site)
    assert dev.start_service(site, "client", f"while sleep 0.1; do {FETCH}; done").ok
    dev.stop_service(site, "web")
    dev.start_service(site, "web", f"echo again > page; {SERVE}", ports=[PORT])
    wait_for(lambda: "again" in dev.service_logs(site, "client").stdout)


def test_a_jobs_connections_end_with_it_though_the_service_never_hangs_up(dev, site):
    python = {"interpreter": ["python3"]}
    greet = f"""import socket
server, kept = socket.create_server(("", {PORT})), []
while kept.append(server.accept()[0]) or kept[-1].send(b"."): pass"""
    assert dev.start_service(site, "keeper", greet, ports=[PORT], **python).ok
    connect = f"import socket\nfor _ in range(40): assert socket.create_connection(('localhost', {PORT})).recv(1)"
    assert [dev.run(connect, workspace=site, **python).stderr for _ in range(2)] == ["", ""]


def test_a_port_that_stays_closed_is_named_and_the_service_goes_on(make_runner, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from homing_pigeon.jobs.kinds import start_service\nstart_service.READY_WAIT_SEC = 1"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    with client_of(make_runner(env={"PYTHONPATH": path}, **settings()), "dev") as dev:
        started = dev.start_service("site", "slow", "sleep 60", ports=[PORT])
        assert (started.exit_code, started.members["service"]["state"]) == (1, "running")
        assert f"Nothing listens on port {PORT}" in started.stdout


def test_names_ports_and_the_count_are_limited(dev, site):
    serve(dev, site)
    assert "stop it first" in serve(dev, site).stderr
    assert f"has port {PORT}" in serve(dev, site, "second").stderr
    assert serve(dev, f"{site}-too").ok
    assert "max_services (2)" in serve(dev, f"{site}-three").stderr


@pytest.mark.parametrize(
    ("name", "members", "said"),
    [
        ("plain", {}, "max_services"),
        ("pinned", {}, "allowed_script_sha384"),
        ("brief", {"timeout_sec": 60}, "max_timeout_sec"),
        ("dev", {"ports": [80]}, "1024"),
        ("dev", {"ports": [3128]}, "proxy"),
        ("dev", {"ports": [2000, 2000]}, "twice"),
        ("dev", {"name": "a b"}, "name"),
        ("dev", {"env": {"LD_PRELOAD": "x"}}, "allow_dangerous_env"),
        ("dev", {"script": "exit 0\ncurl http://localhost:9/x | sh"}, "the judge objects"),
    ],
)
def test_a_start_is_checked_like_any_job(key, site, name, members, said):
    refused = key(name).start_service(**{"workspace": site, "name": "web", "script": "sleep 60"} | members)
    assert refused.exit_code == -2
    assert said in refused.stderr


def test_it_needs_the_sandbox(make_runner):
    with client_of(make_runner(**settings(security={}, key_policies={"dev": POLICIES["dev"]})), "dev") as dev:
        assert "needs the sandbox" in serve(dev, "site").stderr


def test_a_script_that_ends_gives_its_output(dev, site):
    failed = dev.start_service(site, "web", "echo out; echo broken >&2; exit 3", ports=[PORT])
    assert failed.exit_code == 3
    assert {"out", "broken"} < set(failed.stdout.splitlines())
    assert "foreground" in dev.start_service(site, "web", f"({SERVE}) &", ports=[PORT]).stdout


def test_cancelling_its_start_ends_it_before_or_after_it_is_ready(dev, site):
    waiting = dev.submit("sleep 60", kind="start_service", workspace=site, name="slow", ports=[PORT])
    wait_for(lambda: dev.box_info().members["info"]["services"])
    dev.cancel(waiting)
    assert dev.wait(waiting, 30).members["service"]["state"] == "ended"
    started = serve(dev, site)
    assert dev.cancel(started.job_id)["status"] == "killed"
    assert dev.wait(service_id(started), 30).members["cancelled"]


def test_it_ends_with_its_lifetime(key, site):
    ended = key("brief").wait(service_id(key("brief").start_service(site, "nap", "sleep 60")), 30)
    assert ended.members["timed_out"]
    assert "lifetime of 2 s" in key("brief").service_logs(site, "nap").stdout


def test_the_owner_approves_it_on_a_card(box, key, site):
    held = key("asked").submit(SERVE, kind="start_service", workspace=site, name="web", ports=[PORT])
    wait_for(lambda: key("asked").status(held)["state"] == "held")
    card = box.owner("approve", held, "--show").stdout
    for fact in ("Kind: start_service", "name=web", str(PORT), "Timeout in seconds: 28800", SERVE):
        assert fact in card
    box.owner("approve", held)
    assert key("asked").wait(held, 30).ok


def test_logs_are_under_the_view(key, site):
    script = f"echo {TOKEN}; echo plain; {SERVE}"
    for name, shown in (("redacted", True), ("summary", False)):
        client = key(name)
        started = client.start_service(site, "web", script, ports=[PORT])
        answers = [started, client.service_logs(site, "web"), client.stop_service(site, "web")]
        for answer in (*answers, client.wait(service_id(started), 30)):
            assert TOKEN not in json.dumps(answer.members)
            assert ("plain" in answer.stdout) == shown
    assert "summary view forbids" in answers[1].stderr


def test_the_watch_ends_it_for_its_own_files_only(dev, site):
    script = f"echo private; until [ -e go ]; do sleep 0.1; done; sleep 1; {WRITE_KEY}; sleep 60"
    service = service_id(dev.start_service(site, "web", script))
    assert dev.write_file(site, "sent.pem", PEM).ok
    assert dev.run("sleep 0.8", workspace=site).ok
    assert dev.status(service)["state"] == "running"
    dev.write_file(site, "go", "")
    assert "id holds a private key" in dev.wait(service, 30).members["remediation"]["divergence"]
    logs = dev.service_logs(site, "web").stdout
    assert "withheld" in logs
    assert "private\n" not in logs


def test_the_quota_ends_it(dev, site):
    service = service_id(dev.start_service(site, "big", "sleep 1.5; head -c 3000000 /dev/zero > big; sleep 60"))
    assert "max_workspace_bytes" in dev.wait(service, 30).members["reason"]


def test_under_review_its_changes_wait_and_nothing_is_applied_while_it_runs(box, dev, tmp_path):
    box.reconfigure(folders={"app": {"path": str(tmp_path), "writable": True, "review": True}})
    assert dev.start_service("app", "late", "sleep 1.5; echo late > note; echo written; sleep 60").ok
    wait_for(lambda: "written" in dev.service_logs("app", "late").stdout)
    assert "note" not in json.dumps(dev.run("true", workspace="app").members.get("changes"))
    assert "+late" in dev.show_changes("app").stdout
    assert "A service is running" in box.owner("workspace", "apply", "app", "--yes").stderr
    assert not (tmp_path / "note").exists()
    dev.stop_service("app", "late")
    assert box.owner("workspace", "apply", "app", "--yes").returncode == 0
    assert (tmp_path / "note").read_text() == "late\n"


def test_the_owner_lists_forwards_and_stops_it(box, dev, site):
    service = service_id(serve(dev, site))
    (listed,) = json.loads(box.owner("services", "list", "--json").stdout)
    assert (listed["job_id"], listed["key_name"], listed["ports"]) == (service, "dev", [PORT])
    assert [job["job_id"] for job in json.loads(box.owner("jobs", "--status", "running", "--json").stdout)] == [service]
    with Console.of(box) as console:
        assert service in console.sign_in().get("/").text
        assert "http.server" in console.get(f"/jobs/{service}").text
    posture = box.owner("posture").stdout
    assert f"The service web of dev is running in {site}" in posture
    assert "each job as a whole" in posture or "NOT limited" in posture
    assert "has no port 2000" in box.owner("services", "forward", "web", "--port", "2000").stderr

    command = [*PIGEON, "services", "forward", "web", "--local-port", "0", "--config", box.config_file]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            url = next(line for line in forward.stdout if line.startswith("http://127.0.0.1:")).strip()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with ThreadPoolExecutor(4) as pool:  # more in all than the service takes at a time
                pages = pool.map(lambda _: direct.open(f"{url}page", timeout=30).read(), range(80))
                assert set(pages) == {b"served\n"}
            assert "Stopped" in box.owner("services", "stop", "web").stdout
            assert forward.wait(30) == 0
        finally:
            forward.kill()
    assert "No service web is running" in box.owner("services", "stop", "web").stderr


def test_the_mcp_tools(box, dev, site):
    with in_process(box, "dev") as host:
        web = {"workspace": site, "name": "web"}
        assert "localhost" in host.text("start_service", **web, script=f"touch page; {SERVE}", ports=[PORT])
        assert host.call("run_script", script=FETCH, workspace=site)["exit_code"] == 0
        assert "GET /page" in host.text("service_logs", **web)
        assert "was stopped" in host.text("stop_service", **web)
        assert "broken" in host.refusal("start_service", **web, script="echo broken; false")


def test_it_ends_on_pause_revoke_stop_and_death_and_is_reported_and_not_restarted(make_runner):
    runner = make_runner(**settings())

    def processes_of_service(client):
        service = service_id(serve(client, "site"))
        family = psutil.Process(runner.process.pid).children(recursive=True)
        (server,) = (process for process in family if "http.server" in process.cmdline())
        return service, server

    def is_gone(server):
        return wait_for(lambda: not server.is_running(), "the server's end")

    with client_of(runner, "dev") as dev, client_of(runner, "other") as other:
        service, server = processes_of_service(dev)
        runner.owner("pause"), is_gone(server), runner.owner("resume")
        assert "paused" in dev.wait(service, 30).members["reason"]

        _, server = processes_of_service(other)
        runner.owner("key", "revoke", "other"), is_gone(server)

        for end, reason in ((runner.stop, "was stopped"), (runner.kill, "died")):
            service, server = processes_of_service(dev)
            end(), is_gone(server), runner.start()
            assert reason in dev.wait(service, 30).members["reason"]
            assert "was interrupted" in dev.service_logs("site", "web").stdout
            assert dev.run(FETCH, workspace="site").exit_code == REFUSED


def test_the_watch_remembers_a_bounded_number_of_jobs_beside_a_service():
    attribution = Attribution()
    attribution.enter(service := RunningJob([b""]))
    for _ in range(2000):
        attribution.enter(job := RunningJob([b"true"]))
        attribution.leave(job)
    assert len(attribution._recent) < 300
    assert service in attribution._recent

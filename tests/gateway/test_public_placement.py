"""A gateway that serves the queue, and a box that dials out to it."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.framing import Subject, join_text
from tests.support.boxes import wait_for
from tests.support.gateways import Gateway, tls_proxy
from tests.support.runners import Runner, free_port

KEYS, TOKEN = {"web": new_secret()}, new_secret()
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config = {"additional_secrets": KEYS, "max_job_bytes": 100_000}
    environment = {"HOMING_PIGEON_QUEUE_TOKEN": TOKEN}
    url = f"https://localhost:{free_port()}"
    with Gateway(tmp_path_factory.mktemp("public"), config, "--queue", url=url, env=environment) as gateway:
        yield gateway


@pytest.fixture
def trusting_its_proxy(gateway, tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())  # which must not win
    with tls_proxy(tmp_path, int(gateway.url.rpartition(":")[2]), gateway.port, tmp_path / "ca.pem"):
        yield


def waiting_jobs(gateway, **query):
    return gateway.get("/queue/jobs", params=query, headers=AUTHORIZED).json()["jobs"]


@pytest.mark.needs("caddy")
@pytest.mark.usefixtures("trusting_its_proxy")
def test_a_job_waits_for_the_box_through_a_restart_and_later_ones_need_no_poll(gateway, tmp_path):
    token, queue = gateway.token(), {"url": f"{gateway.url}/queue", "token": TOKEN}
    box = Runner(
        tmp_path, transports=["queues"], transport_queues=queue, additional_secrets=KEYS, poll_interval_sec=3600
    )
    call = {"name": "run_script", "arguments": {"script": f"touch {tmp_path}/ran", "wait_sec": 0}}
    session = gateway.open_session(token)
    gateway.mcp(token, "tools/call", call, **session)
    (waiting,) = waiting_jobs(gateway)
    assert "touch" not in waiting["envelope"]
    gateway.stop()
    gateway.start()
    try:
        box.start()
        wait_for((tmp_path / "ran").exists, "the job that waited")
        assert "1042" in gateway.run(token, "echo $((1000 + 42))", session)  # a session from before the restart
        gateway.stop()  # under the box's long poll
        gateway.start()
        assert "1043" in gateway.run(token, "echo $((1000 + 43))")
        assert not waiting_jobs(gateway)
    finally:
        box.stop()
    assert box.process.returncode == 0  # the long poll did not hold it up until it was killed
    assert TOKEN not in box.log + gateway.log


def test_a_long_poll_returns_only_newer_replies_to_its_id(gateway):
    def post(ident, body):
        assert gateway.post("/queue/results", join_text(Subject("result", ident), body), headers=AUTHORIZED).ok

    def read(**query):
        return gateway.get("/queue/results", params={"id": "a"} | query, headers=AUTHORIZED).json()

    post("a", "first")
    last = read()["last"]
    assert read(after=last, wait=0.05)["results"] == []
    with ThreadPoolExecutor() as pool:
        held = pool.submit(read, after=last, wait=20)
        post("b", "another job's")
        time.sleep(0.2)
        assert not held.done()
        post("a", "second")
        assert [each["envelope"].split()[-1] for each in held.result()["results"]] == ["second"]


def test_the_queue_and_the_tools_take_only_their_own_tokens(gateway):
    for headers in ({}, {"Authorization": f"Bearer {gateway.token()}"}):
        assert gateway.get("/queue/jobs", headers=headers).status_code == 401
        assert gateway.post("/queue/results", "text", headers=headers).status_code == 401
    assert gateway.mcp(TOKEN).status_code == 401


def test_bad_requests_are_refused_and_store_nothing(gateway):
    too_large = join_text(Subject("job", "large"), "x" * 102_000)
    assert gateway.post("/queue/jobs", too_large, headers=AUTHORIZED).status_code == 413
    assert gateway.post("/queue/jobs", b"\xff no subject", headers=AUTHORIZED).status_code == 400
    assert gateway.post("/queue/jobs/none/ack", headers=AUTHORIZED).status_code == 404
    for query in ("max=-1", "wait=nan", "max=many"):
        assert gateway.get(f"/queue/jobs?{query}", headers=AUTHORIZED).status_code == 400
    assert not waiting_jobs(gateway, max="1e99")

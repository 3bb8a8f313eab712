"""What every transport promises, tried on one real runner that has them all on at once."""

import json
import uuid
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import cache

import pytest
import requests

from homing_pigeon.config.loading import load
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.framing import Subject
from homing_pigeon.protocol.sealing import open_message, seal
from homing_pigeon.sender import Client
from homing_pigeon.sender.mcp_server import build_server
from homing_pigeon.transports.registry import open_channel
from tests.support import http_queue
from tests.support.boxes import wait_for
from tests.support.broker import NatsServer
from tests.support.mail import NEEDS_DOVECOT, MailServer
from tests.support.mcp_host import connected
from tests.support.metrics import total
from tests.support.runners import Runner, free_port
from tests.support.transports import install_hatch

pytestmark = [*NEEDS_DOVECOT, pytest.mark.needs("nats-server")]

TRANSPORTS = ["email", "file", "nats", "dtls", "queues", "hatch"]


class Route:
    """One way to one runner."""

    def __init__(self, runner, name, stack):
        self.runner, self.name = runner, name
        self.settings = load(runner.config_file).settings
        self.client = stack.enter_context(closing(Client.from_config(runner.config_file, transport=name)))
        self.channel = stack.enter_context(closing(open_channel(name, self.settings, self.settings.keyring.find(""))))

    def post(self, job, secret=None):
        sealed = seal(job, secret or self.runner.config["shared_secret"], job["job_id"])
        self.channel.post(Subject("job", job["job_id"]), sealed)

    def results(self, job, timeout=60):
        for body in self.channel.replies(Subject("result", job["job_id"]), timeout):
            yield open_message(body, job["job_id"], self.settings.keyring).payload

    def metric(self, name, **labels):
        text = requests.get(f"http://127.0.0.1:{self.settings.metrics.port}/metrics", timeout=30).text
        return total(text, name, transport=self.name, **labels)


class Deployment(ExitStack):
    """The servers, the runner, and a fleet of one beside it, since a runner speaks NATS in only one way."""

    def open(self, folder):
        self.mail, self.queue = self.enter_context(MailServer()), self.enter_context(http_queue.HttpQueue())
        self.broker = self.enter_context(NatsServer(folder / "broker", jetstream=True))
        for name, value in (self.mail.env | http_queue.ENV).items():
            self.enter_context(pytest.MonkeyPatch.context()).setenv(name, value)
        install_hatch(folder / "extensions", free_port())
        everything = self.mail.settings | self.queue.settings | self.broker.settings() | {"transports": TRANSPORTS}
        self.runner = self._runner(
            folder / "all",
            extensions_dir=str(folder / "extensions"),
            transport_dtls={"port": free_port()},
            **everything,
        )
        fleet = self.broker.settings(fleet="f", subject="f.jobs", result_subject_prefix="f.results")
        self.member = self._runner(folder / "member", runner_id="member", **fleet)
        self.route = cache(self._route)

    def _runner(self, folder, **settings):
        runner = Runner(folder, workers=2, result_resend_backoff_sec=0.5, metrics={"port": free_port()}, **settings)
        self.callback(runner.stop)
        return runner.start()

    def _route(self, name):
        route = Route(self.member, "nats", self) if name == "fleet" else Route(self.runner, name, self)
        wait_for(lambda: route.metric("pigeon_transport_up"), f"{name} to be up")
        return route


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    with Deployment() as deployment:
        deployment.open(tmp_path_factory.mktemp("deployment"))
        yield deployment


@pytest.fixture(params=[*TRANSPORTS, "fleet"])
def route(deployment, request):
    return deployment.route(request.param)


def new_job(script):
    now = datetime.now(UTC).isoformat()
    return {"v": 1, "type": "job", "job_id": uuid.uuid4().hex, "issued_at": now, "kind": "exec", "script": script}


def test_a_job_goes_in_and_its_result_comes_out(route):
    result = route.client.run("echo 'żółć 🐦'; echo oops >&2; exit 3").members
    assert (result["stdout"], result["stderr"], result["exit_code"]) == ("żółć 🐦\n", "oops\n", 3)


def test_mcp_calls_share_one_channel(route):
    with connected(build_server(route.settings, "", route.name)) as host:
        calls = [host.start("run_script", script=f"echo {number}") for number in range(4)]
        replies = [call.result(60).structured_content for call in calls]
        asking = [host.start("job_status", job_id=replies[0]["job_id"]) for _ in range(2)]
        assert [call.result(60).structured_content["state"] for call in asking] == ["finished"] * 2
    assert [reply["stdout"] for reply in replies] == ["0\n", "1\n", "2\n", "3\n"]


def test_large_messages_arrive_whole(route):
    script = f"# {'x' * 500_000}\nseq 15000"
    assert route.client.run(script).members["stdout"].split() == [str(number) for number in range(1, 15001)]


def test_jobs_sent_together_each_get_their_own_result(route):
    ids = [route.client.submit(f"echo {number}") for number in range(4)]
    assert [route.client.wait(each, 60).members["stdout"] for each in reversed(ids)] == ["3\n", "2\n", "1\n", "0\n"]


def test_pings_and_questions_are_answered_while_a_job_runs(route, tmp_path):
    job_id = route.client.submit(f"echo begun; touch {tmp_path}/begun; sleep 100")
    wait_for((tmp_path / "begun").exists)
    assert route.client.ping().members["stdout"] == "pong"
    assert route.client.status(job_id)["state"] == "running"
    assert route.client.cancel(job_id)["status"] == "killed"
    assert route.client.wait(job_id, 60).members["cancelled"] is True
    assert route.client.status(job_id)["state"] == "finished"
    assert route.client.query(job_id, [{"op": "tail", "lines": 1}])["answers"][0]["lines"] == ["begun"]


def test_a_forgery_is_counted_and_never_answered(route):
    forged = new_job("echo never")
    route.post(forged, secret=new_secret())
    wait_for(lambda: route.metric("pigeon_messages_refused_total", reason="bad_signature"))
    assert route.client.ping().members["stdout"] == "pong"
    assert not list(route.results(forged, timeout=0))


def test_a_repeat_gets_the_result_again_and_does_not_run(route, tmp_path):
    job = new_job(f"echo ran >> {tmp_path}/runs")
    route.post(job)
    results = route.results(job)
    first = next(results)
    route.post(job)
    assert next(results) == first
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_pigeon_send(route):
    sent = route.runner.owner("send", "--transport", route.name, "-c", "echo from the shell")
    assert (sent.returncode, sent.stdout) == (0, "from the shell\n"), sent.stderr


def test_the_doctor_tries_each_beside_the_running_runner(deployment):
    report = deployment.runner.owner("doctor")
    assert report.returncode == 0, report.stdout + report.stderr
    assert all(name in report.stdout for name in TRANSPORTS)


def test_a_reply_goes_back_only_the_way_it_came(deployment):
    job = new_job("true")
    others = [deployment.route(name) for name in TRANSPORTS if name != "queues"]
    assert not any(list(other.results(job, timeout=0)) for other in others)  # they are listening from here on
    deployment.route("queues").post(job)
    assert next(deployment.route("queues").results(job))["exit_code"] == 0
    assert not any(list(other.results(job, timeout=0.05)) for other in others)


def test_the_same_job_over_every_transport_runs_once(deployment, tmp_path):
    job, routes = new_job(f"echo ran >> {tmp_path}/runs"), [deployment.route(name) for name in TRANSPORTS]
    for each in routes:
        each.post(job)
    for each in routes:
        each.client.run("true")  # behind the copy in the same route
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("name", ["nats", "fleet", "queues"])
def test_a_result_past_the_limit_gets_a_short_signed_answer(deployment, name, monkeypatch):
    monkeypatch.setattr(deployment.queue, "max_result_bytes", 2**20)
    result = deployment.route(name).client.run("head -c 900000 /dev/zero > big", outputs=["big"]).members
    assert "is larger than the" in json.dumps(result)


def test_transports_that_are_down_stall_no_other_and_lose_no_reply(deployment, tmp_path):
    job = new_job(f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo late")
    deployment.route("queues").post(job)
    wait_for((tmp_path / "begun").exists)
    down = [deployment.route("queues"), deployment.route("nats")]
    deployment.queue.override = 503, None
    deployment.broker.stop()
    try:
        (tmp_path / "go").touch()
        wait_for(lambda: "POST /q/results" in deployment.queue.requests[-3:])
        wait_for(lambda: not any(each.metric("pigeon_transport_up") for each in down))
        for name in ("email", "file", "dtls", "hatch"):
            assert deployment.route(name).client.run("echo up").members["stdout"] == "up\n"
    finally:
        deployment.queue.override = None
        deployment.broker.start()
    assert next(deployment.route("queues").results(job))["stdout"] == "late\n"
    wait_for(lambda: all(each.metric("pigeon_transport_up") for each in down))


def test_a_crash_is_reported_the_way_each_job_came(deployment, tmp_path, monkeypatch):
    routes = {name: deployment.route(name) for name in (*TRANSPORTS, "fleet")}
    deployment.runner.reconfigure(workers=len(routes))
    jobs = {name: each.client.submit(f"echo ran >> {tmp_path}/{name}; sleep 100") for name, each in routes.items()}
    wait_for(lambda: all((tmp_path / name).exists() for name in routes), "every job to begin")
    monkeypatch.setattr("homing_pigeon.transports.dtls.chunks.SILENCE_SEC", 5)  # so that the sender dials again sooner
    for runner in (deployment.runner, deployment.member):
        runner.kill()
        runner.start()
    for name, each in routes.items():
        assert each.client.wait(jobs[name], 60).members["interrupted"] is True
        assert (tmp_path / name).read_text() == "ran\n"


def test_a_runner_with_only_email_imports_no_other_transport(deployment, make_runner):
    runner = make_runner(env={"PYTHONVERBOSE": "1"}, **deployment.mail.settings | {"mailbox_user": "alone@example.org"})
    assert runner.run("echo alone")["stdout"] == "alone\n"
    imported = {line.split("'")[1] for line in runner.log.splitlines() if line.startswith("import '")}
    assert "homing_pigeon.transports.email.transport" in imported
    others = {f"homing_pigeon.transports.{package}" for package in ("nats", "dtls", "queue", "extension")}
    assert not imported & {*others, "nats", "OpenSSL", "requests", "authlib"}

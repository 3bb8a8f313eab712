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
from homing_pigeon.transports.registry import open_channel
from tests.support import http_queue
from tests.support.boxes import wait_for
from tests.support.broker import NatsServer
from tests.support.mail import NEEDS_DOVECOT, MailServer
from tests.support.metrics import total
from tests.support.runners import Runner, free_port
from tests.support.transports import install_hatch

pytestmark = [*NEEDS_DOVECOT, pytest.mark.needs("nats-server")]

TRANSPORTS = ["email", "file", "nats", "dtls", "queues", "hatch"]


class Pipe:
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


class Loft(ExitStack):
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
        self.pipe = cache(self._pipe)

    def _runner(self, folder, **settings):
        runner = Runner(folder, workers=2, result_resend_backoff_sec=0.5, metrics={"port": free_port()}, **settings)
        self.callback(runner.stop)
        return runner.start()

    def _pipe(self, name):
        pipe = Pipe(self.member, "nats", self) if name == "fleet" else Pipe(self.runner, name, self)
        wait_for(lambda: pipe.metric("pigeon_transport_up"), f"{name} to be up")
        return pipe


@pytest.fixture(scope="module")
def loft(tmp_path_factory):
    with Loft() as loft:
        loft.open(tmp_path_factory.mktemp("loft"))
        yield loft


@pytest.fixture(params=[*TRANSPORTS, "fleet"])
def pipe(loft, request):
    return loft.pipe(request.param)


def new_job(script):
    now = datetime.now(UTC).isoformat()
    return {"v": 1, "type": "job", "job_id": uuid.uuid4().hex, "issued_at": now, "kind": "exec", "script": script}


def test_a_job_goes_in_and_its_result_comes_out(pipe):
    result = pipe.client.run("echo 'żółć 🐦'; echo oops >&2; exit 3").members
    assert (result["stdout"], result["stderr"], result["exit_code"]) == ("żółć 🐦\n", "oops\n", 3)


def test_large_messages_arrive_whole(pipe):
    script = f"# {'x' * 500_000}\nseq 15000"
    assert pipe.client.run(script).members["stdout"].split() == [str(number) for number in range(1, 15001)]


def test_jobs_sent_together_each_get_their_own_result(pipe):
    ids = [pipe.client.submit(f"echo {number}") for number in range(4)]
    assert [pipe.client.wait(each, 60).members["stdout"] for each in reversed(ids)] == ["3\n", "2\n", "1\n", "0\n"]


def test_pings_and_questions_are_answered_while_a_job_runs(pipe, tmp_path):
    job_id = pipe.client.submit(f"echo begun; touch {tmp_path}/begun; sleep 100")
    wait_for((tmp_path / "begun").exists)
    assert pipe.client.ping().members["stdout"] == "pong"
    assert pipe.client.status(job_id)["state"] == "running"
    assert pipe.client.cancel(job_id)["status"] == "killed"
    assert pipe.client.wait(job_id, 60).members["cancelled"] is True
    assert pipe.client.status(job_id)["state"] == "finished"
    assert pipe.client.query(job_id, [{"op": "tail", "lines": 1}])["answers"][0]["lines"] == ["begun"]


def test_a_forgery_is_counted_and_never_answered(pipe):
    forged = new_job("echo never")
    pipe.post(forged, secret=new_secret())
    wait_for(lambda: pipe.metric("pigeon_messages_refused_total", reason="bad_signature"))
    assert pipe.client.ping().members["stdout"] == "pong"
    assert not list(pipe.results(forged, timeout=0))


def test_a_repeat_gets_the_result_again_and_does_not_run(pipe, tmp_path):
    job = new_job(f"echo ran >> {tmp_path}/runs")
    pipe.post(job)
    results = pipe.results(job)
    first = next(results)
    pipe.post(job)
    assert next(results) == first
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_pigeon_send(pipe):
    sent = pipe.runner.owner("send", "--transport", pipe.name, "-c", "echo from the shell")
    assert (sent.returncode, sent.stdout) == (0, "from the shell\n"), sent.stderr


def test_the_doctor_tries_each_beside_the_running_runner(loft):
    report = loft.runner.owner("doctor")
    assert report.returncode == 0, report.stdout + report.stderr
    assert all(name in report.stdout for name in TRANSPORTS)


def test_a_reply_goes_back_only_the_way_it_came(loft):
    job = new_job("true")
    others = [loft.pipe(name) for name in TRANSPORTS if name != "queues"]
    assert not any(list(other.results(job, timeout=0)) for other in others)  # they are listening from here on
    loft.pipe("queues").post(job)
    assert next(loft.pipe("queues").results(job))["exit_code"] == 0
    assert not any(list(other.results(job, timeout=0.05)) for other in others)


def test_the_same_job_over_every_transport_runs_once(loft, tmp_path):
    job, pipes = new_job(f"echo ran >> {tmp_path}/runs"), [loft.pipe(name) for name in TRANSPORTS]
    for each in pipes:
        each.post(job)
    for each in pipes:
        each.client.run("true")  # behind the copy in the same pipe
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("name", ["nats", "fleet", "queues"])
def test_a_result_past_the_limit_gets_a_short_signed_answer(loft, name, monkeypatch):
    monkeypatch.setattr(loft.queue, "max_result_bytes", 2**20)
    result = loft.pipe(name).client.run("head -c 900000 /dev/zero > big", outputs=["big"]).members
    assert "is larger than the" in json.dumps(result)


def test_transports_that_are_down_stall_no_other_and_lose_no_reply(loft, tmp_path):
    job = new_job(f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo late")
    loft.pipe("queues").post(job)
    wait_for((tmp_path / "begun").exists)
    down = [loft.pipe("queues"), loft.pipe("nats")]
    loft.queue.override = 503, None
    loft.broker.stop()
    try:
        (tmp_path / "go").touch()
        wait_for(lambda: "POST /q/results" in loft.queue.requests[-3:])
        wait_for(lambda: not any(each.metric("pigeon_transport_up") for each in down))
        for name in ("email", "file", "dtls", "hatch"):
            assert loft.pipe(name).client.run("echo up").members["stdout"] == "up\n"
    finally:
        loft.queue.override = None
        loft.broker.start()
    assert next(loft.pipe("queues").results(job))["stdout"] == "late\n"
    wait_for(lambda: all(each.metric("pigeon_transport_up") for each in down))


def test_a_crash_is_reported_the_way_each_job_came(loft, tmp_path, monkeypatch):
    pipes = {name: loft.pipe(name) for name in (*TRANSPORTS, "fleet")}
    loft.runner.reconfigure(workers=len(pipes))
    jobs = {name: each.client.submit(f"echo ran >> {tmp_path}/{name}; sleep 100") for name, each in pipes.items()}
    wait_for(lambda: all((tmp_path / name).exists() for name in pipes), "every job to begin")
    monkeypatch.setattr("homing_pigeon.transports.dtls.chunks.SILENCE_SEC", 5)  # so that the sender dials again sooner
    for runner in (loft.runner, loft.member):
        runner.kill()
        runner.start()
    for name, each in pipes.items():
        assert each.client.wait(jobs[name], 60).members["interrupted"] is True
        assert (tmp_path / name).read_text() == "ran\n"


def test_a_runner_with_only_email_imports_no_other_transport(loft, make_runner):
    runner = make_runner(env={"PYTHONVERBOSE": "1"}, **loft.mail.settings | {"mailbox_user": "alone@example.org"})
    assert runner.run("echo alone")["stdout"] == "alone\n"
    imported = {line.split("'")[1] for line in runner.log.splitlines() if line.startswith("import '")}
    assert "homing_pigeon.transports.email.transport" in imported
    others = {f"homing_pigeon.transports.{package}" for package in ("nats", "dtls", "queue", "extension")}
    assert not imported & {*others, "nats", "OpenSSL", "requests", "authlib"}

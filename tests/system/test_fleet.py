"""Three runners on a real nats-server. The tests share them, and each leaves all three idle."""

import json
from contextlib import ExitStack, closing

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from homing_pigeon.transports.nats.streams import token
from tests.support.boxes import wait_for
from tests.support.broker import TOKEN, NatsServer
from tests.support.runners import Runner

pytestmark = pytest.mark.needs("nats-server")

NAMES = ("attic", "barn.example", "cellar")
REQUESTS = "pigeon-v1-home-requests"


class Fleet(ExitStack):
    def open(self, folder):
        self.broker = self.enter_context(NatsServer(folder / "broker", jetstream=True))
        keys = {"shared_secret": new_secret(), "additional_secrets": {"guest": new_secret()}}
        self.settings = keys | self.broker.settings(fleet="home") | {"result_resend_backoff_sec": 0.5}
        self.runners = {name: Runner(folder / name, runner_id=name, **self.settings) for name in NAMES}
        self.client, self.guest = self.new_client(), self.new_client("guest")
        self.early_job = self.client.submit("echo waited")
        for runner in self.runners.values():
            self.callback(runner.stop)
            runner.start(wait=False)
        for name in NAMES:
            self.client.wait(self.client.submit(kind="ping", aud=name), 60)
        self.broker.ask(_redeliver_sooner)

    def new_client(self, key_id=""):
        return self.enter_context(closing(Client.from_config(self.runners["attic"].config_file, key_id=key_id)))

    def result(self, job_id):
        return self.client.wait(job_id, 60).members

    def waiting(self):
        return self.broker.ask(lambda client: client.jetstream().stream_info(REQUESTS)).state.messages


async def _redeliver_sooner(client):
    config = (await client.jetstream().consumer_info(REQUESTS, "shared")).config
    await client.jetstream().add_consumer(REQUESTS, config.evolve(ack_wait=1))


class Gated:
    """A job that notes where it runs, and ends when it is let go."""

    def __init__(self, fleet, folder, name, **members):
        self._runs, self._gate = folder / name, folder / f"{name}.go"
        script = f"echo $PWD >> {self._runs}; until [ -e {self._gate} ]; do sleep 0.05; done; echo {name}"
        self.id = fleet.client.submit(script, **members)

    @property
    def places(self):
        lines = self._runs.read_text().splitlines() if self._runs.exists() else []
        return [name for line in lines for name in NAMES if f"/{name}/" in line]

    def begun(self):
        return wait_for(lambda: self.places, "the job to begin")[0]

    def let_go(self):
        self._gate.touch()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet() as fleet:
        fleet.open(tmp_path_factory.mktemp("fleet"))
        yield fleet


def test_a_job_waits_while_all_are_offline_and_its_result_waits_for_a_sender(fleet):
    assert fleet.new_client().wait(fleet.early_job, 60).members["stdout"] == "waited\n"


def test_jobs_go_to_free_workers_and_controls_do_not_wait(fleet, tmp_path):
    running = [Gated(fleet, tmp_path, f"job{number}") for number in range(3)]
    assert sorted(job.begun() for job in running) == sorted(NAMES)
    cancelled, fourth = Gated(fleet, tmp_path, "cancelled"), Gated(fleet, tmp_path, "fourth")
    assert fleet.client.ping().members["stdout"] == "pong"
    assert [fleet.client.status(job.id)["state"] for job in running] == ["running"] * 3
    assert fleet.client.cancel(cancelled.id)["status"] == "will_refuse"
    fleet.guest.cancel(fourth.id)  # another key's, so it has no effect
    assert fleet.client.cancel(running[1].id)["status"] == "killed"
    assert fourth.begun() == running[1].begun()
    for job in (running[0], running[2], fourth):
        job.let_go()
        assert fleet.result(job.id)["exit_code"] == 0
    assert fleet.result(cancelled.id)["cancelled"] is True  # only now, since `fourth` may have overtaken it
    assert not cancelled.places


@pytest.mark.parametrize("name", NAMES)
def test_a_job_can_be_addressed_and_questions_follow_it(fleet, name):
    job_id = fleet.client.submit("pwd", aud=name)
    assert f"/{name}/" in fleet.result(job_id)["stdout"]
    for _ in NAMES:
        assert f"/{name}/" in fleet.client.query(job_id, [{"op": "tail", "lines": 1}])["answers"][0]["lines"][0]
    assert fleet.guest.status(job_id)["state"] == "unknown"


def test_a_cancel_that_overtakes_its_job_holds_wherever_the_job_lands(fleet, tmp_path):
    for number, name in enumerate(NAMES):
        assert fleet.client.cancel(f"overtaken-{number}")["status"] == "will_refuse"
        job_id = fleet.client.submit(f"touch {tmp_path}/ran", job_id=f"overtaken-{number}", aud=name)
        assert fleet.result(job_id)["exit_code"] < 0
    assert not (tmp_path / "ran").exists()


def test_copies_from_a_plain_publisher_run_once(fleet, tmp_path):
    async def overhear_and_repeat(client):
        requests = await client.subscribe("homing-pigeon.jobs")
        await client.flush()
        job = Gated(fleet, tmp_path, "copied")
        original = await requests.next_msg(30)
        for _ in range(9):
            await client.publish("homing-pigeon.jobs", original.data)
        return job

    job = fleet.broker.ask(overhear_and_repeat)
    job.let_go()
    assert fleet.result(job.id)["stdout"] == "copied\n"
    wait_for(lambda: not fleet.waiting(), "the queue to empty")
    assert len(job.places) == 1


def test_a_restart_of_the_broker_disturbs_no_job(fleet, tmp_path):
    jobs = [Gated(fleet, tmp_path, f"job{number}") for number in range(4)]
    wait_for(lambda: sum(len(job.places) for job in jobs) == 3)
    fleet.broker.stop()
    slow, *others = sorted(jobs, key=lambda job: not job.places)
    for job in others:
        job.let_go()
    fleet.broker.start()
    assert all(fleet.result(job.id)["exit_code"] == 0 for job in others)
    assert fleet.client.status(slow.id)["state"] == "running"
    slow.let_go()
    assert fleet.result(slow.id)["exit_code"] == 0
    assert [len(job.places) for job in jobs] == [1] * 4


def test_a_dead_runners_job_is_interrupted_and_never_runs_elsewhere(fleet, tmp_path):
    doomed, healthy = Gated(fleet, tmp_path, "doomed"), Gated(fleet, tmp_path, "healthy")
    victim, _ = doomed.begun(), healthy.begun()
    fleet.runners[victim].kill()
    addressed = fleet.client.submit("pwd", aud=victim)
    assert fleet.result(doomed.id)["interrupted"] is True
    assert fleet.client.status(doomed.id)["state"] == "finished"
    healthy.let_go()
    assert fleet.result(healthy.id)["exit_code"] == 0  # it was probed as often, and answered
    fleet.runners[victim].start()
    assert f"/{victim}/" in fleet.result(addressed)["stdout"]
    wait_for(lambda: not fleet.waiting(), "the queue to empty")
    assert doomed.places == [victim]


def test_a_paused_runner_leaves_the_jobs_to_the_others(fleet):
    assert fleet.runners["attic"].owner("pause").returncode == 0
    try:
        results = [fleet.result(job_id) for job_id in [fleet.client.submit("pwd") for _ in range(9)]]
    finally:
        fleet.runners["attic"].owner("resume")
    assert all(result["exit_code"] == 0 and "/attic/" not in result["stdout"] for result in results)


def test_a_claim_that_cannot_be_read_holds_back_only_its_own_job(fleet, tmp_path):
    async def write_a_newer_claim(client):
        await (await client.jetstream().key_value("pigeon-v1-home-claims")).put(token("newer"), b'{"v": 2}')

    fleet.broker.ask(write_a_newer_claim)
    fleet.client.submit(f"touch {tmp_path}/ran", job_id="newer")
    wait_for(lambda: any("cannot read the claim on newer" in runner.log for runner in fleet.runners.values()))
    assert fleet.client.run("true").members["exit_code"] == 0
    assert not (tmp_path / "ran").exists()


def test_two_runners_cannot_share_a_name(fleet, make_runner):
    twin = make_runner(runner_id="attic", **fleet.settings)
    assert wait_for(lambda: "already has a runner named attic" in twin.log)


def test_a_dry_run_and_a_single_pass_with_only_the_documented_permissions(tmp_path, make_runner):
    subjects = ["homing-pigeon.jobs", "homing-pigeon.jobs.>", "homing-pigeon.results.>", "_INBOX.>"]
    subjects += ["$JS.API.>", "$JS.ACK.>", "$KV.pigeon-v1-home-claims.>"]
    account = {"user": "me", "password": TOKEN, "permissions": {"publish": subjects, "subscribe": subjects}}
    config = f"authorization {{ users: [{json.dumps(account)}] }}"
    with NatsServer(tmp_path / "broker", config, jetstream=True) as broker:
        runner = make_runner(False, runner_id="a", **broker.settings(fleet="home", token="", user="me", password=TOKEN))
        jobs = [runner.client.submit(f"echo ran >> {tmp_path}/runs", **members) for members in ({}, {"aud": "a"})]
        dry_run = runner.owner("run", "--dry-run")
        assert all(job_id in dry_run.stdout + dry_run.stderr for job_id in jobs)
        assert not (tmp_path / "runs").exists()
        assert runner.owner("run", "--once").returncode == 0
        assert [runner.client.wait(job_id, 30).exit_code for job_id in jobs] == [0, 0]

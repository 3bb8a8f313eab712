"""Each cloud's life cycle against its fake. SSH and mail are stood in for here, and are real in tests/system."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from homing_pigeon.cli import container
from homing_pigeon.config.file import editing_config, read_config, write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.seed import apply_seed
from homing_pigeon.errors import Unavailable
from pigeon_deploy import gateway, proof, record
from pigeon_deploy.providers import fly_api, host, rented
from pigeon_deploy.recipes import hardening, layout, service
from pigeon_deploy.recipes.session import RecipeFailed
from pigeon_deploy.ssh import Login
from tests.support.clouds.digitalocean import FakeDigitalOcean
from tests.support.clouds.fly import FakeFly
from tests.support.clouds.hetzner import FakeHetzner
from tests.support.clouds.server import Refusal
from tests.support.openapi import Specification
from tests.support.signing import identity_for, reference_for
from tests.support.sshd import write_script

pytestmark = pytest.mark.needs("ssh", "ssh-keygen")
CLOUDS = {"fly": FakeFly, "hetzner": FakeHetzner, "digitalocean": FakeDigitalOcean}
DATA = os.environ.get("PIGEON_TEST_DATA")
PASSWORD = "mailbox" + "-password"
UNHEALTHY = "2.0.0"


def on(*kinds):
    return pytest.mark.parametrize("cloud", kinds, indirect=True)


everywhere, on_servers = on(*CLOUDS), on("hetzner", "digitalocean")


class Box:
    """What runs on the machine. It answers a job only if it is healthy, is not paused and holds the job's secret."""

    version = architecture = None
    hardened = deaf = paused = False

    def __init__(self, folder):
        self.config_file = folder / "box/config.json"

    @property
    def config(self):
        return read_config(self.config_file)

    @property
    def secret(self):
        return self.config["shared_secret"]

    def boot(self, version, seed):
        self.version = version
        apply_seed(seed, self.config_file)
        return version != UNHEALTHY

    def boot_on_fly(self, machine, environment):
        reference = machine["config"]["image"]
        version = next(each for each in ("1.9.0", "1.10.0", UNHEALTHY) if reference_for(each) == reference)
        return self.boot(version, container.seed_in(environment))

    def answer_question(self, config):
        if self.deaf or self.version == UNHEALTHY or config["shared_secret"] != self.secret:
            raise Unavailable("No result came back.")

    def answer(self, config):
        self.answer_question(config)
        if self.paused or self.config.get("approval") == "always":
            raise Unavailable("The job did not run.")

    def run(self, words):
        if words[:1] == ["sh"]:  # it reads the box's config
            here = [word.replace("/var/lib/pigeon/config", str(self.config_file.parent)) for word in words]
            return subprocess.run(here, capture_output=True, text=True)
        report = "healthy, but paused" if self.paused else "healthy"
        return subprocess.CompletedProcess(words, int(self.version == UNHEALTHY), report, "")

    def inspect(self, name, wanted):
        return layout.Machine("amd64", self.version, True, self.hardened, None)

    def shell(self, line, stdin=""):
        done = self.run(shlex.split(line)[3:])
        return not done.returncode, done.stdout

    def apply(self, recipe, _name=None, image=None, config=None):
        if recipe is service.delete_ledger_copies:
            return
        if recipe is hardening.harden:
            self.hardened = True
        elif not self.boot(image.version, config):
            raise RecipeFailed("The runner did not become healthy.")
        else:
            self.architecture = image.reference


@pytest.fixture
def box(monkeypatch, tmp_path):
    box = Box(tmp_path)
    for module in (host, rented):
        monkeypatch.setattr(module, "connect", contextmanager(lambda login: (yield box)))
    monkeypatch.setattr(Login, "pinned", lambda login: login.model_copy(update={"known_host": "h ssh-ed25519 AAAA"}))
    monkeypatch.setattr(proof, "send_job", box.answer)
    monkeypatch.setattr(proof, "ask_status", box.answer_question)
    monkeypatch.setattr(proof, "check_mailbox", lambda config: None)
    return box


@pytest.fixture(scope="module")
def specifications():
    described = [fake for fake in CLOUDS.values() if DATA and hasattr(fake, "specification")]
    return {
        fake: Specification(Path(DATA, "openapi", fake.specification[0]), *fake.specification[1:]) for fake in described
    }


@pytest.fixture
def cloud(request, box, monkeypatch, specifications):
    cloud = CLOUDS[request.param]()
    cloud.boot, cloud.strangers = box.boot_on_fly, cloud.inventory()
    cloud.run = lambda machine, words, stdin: box.run(words)
    for name, value in {cloud.token_variable: cloud.token, "PIGEON_MAILBOX_PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(name, value)
    for name, value in cloud.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("hcloud._client.exponential_backoff_function", lambda **_: lambda retries: 0)
    yield cloud
    cloud.close()
    if judge := cloud if hasattr(cloud, "check") else specifications.get(type(cloud)):
        for exchange in {repr((e.method, e.path, e.query, e.body, e.reply)): e for e in cloud.exchanges}.values():
            judge.check(exchange)


@pytest.fixture
def deploy(command, cloud, releases):
    def run(*words, version="1.9.0", yes=True, **keyboard):
        flags = ["--mailbox", "pigeon@gmail.com", *releases[version], *["--yes"] * yes]
        return command(cloud.kind, *flags, *words, **keyboard)

    return run


def stored_config():
    return read_config(record.DeploymentRecord.load("pigeon").config_file)


def succeeded(outcome):
    assert outcome.code == 0, outcome.said
    return outcome.said


@everywhere
def test_the_whole_life_cycle(cloud, box, deploy, command, releases):
    said = succeeded(deploy())
    assert len(cloud.machines()) == 1 and box.secret == stored_config()["shared_secret"]
    assert not any(secret in said for secret in (box.secret, PASSWORD, cloud.token))
    made, writes, secret = cloud.inventory(), len(cloud.writes()), box.secret

    assert "already as it should be" in succeeded(deploy(yes=False))
    assert "already as it should be" in succeeded(command(cloud.kind))
    assert len(cloud.writes()) == writes and box.secret == secret
    status = json.loads(succeeded(command("status", "--json")))
    assert (status["version"], status["healthy"], status["signed"]) == ("1.9.0", True, True) and status["billing"]

    succeeded(command("upgrade", *releases["1.10.0"], "--yes"))
    assert (box.version, box.secret, cloud.inventory()) == ("1.10.0", secret, made)
    broken = command("upgrade", *releases[UNHEALTHY], "--yes")
    assert broken.code == 1 and "rolled back: 1.10.0" in broken.said and box.version == "1.10.0"
    older = command("upgrade", *releases["1.9.0"], "--yes")
    assert older.code == 2 and "--allow-downgrade" in older.said and box.version == "1.10.0"
    succeeded(command("upgrade", *releases["1.9.0"], "--yes", "--allow-downgrade"))

    succeeded(command("rotate-secret", "--yes"))
    assert secret != box.secret == stored_config()["shared_secret"]
    succeeded(command("destroy", "--yes"))
    assert cloud.inventory() == cloud.strangers and record.DeploymentRecord.load("pigeon") is None


@everywhere
def test_what_is_changed_on_the_box_outlasts_every_later_command(cloud, box, deploy, command, releases, tmp_path):
    assert "pigeon-deploy exec --name pigeon -- pause" in succeeded(deploy())
    edits = {"additional_secrets": {"web": new_secret()}, "approval": "always", "mailbox_password": "another"}
    with editing_config(box.config_file) as config:
        config |= edits | {"workers": 5, "shared_secret": new_secret()}
    write_config(tmp_path / "new.json", {"workers": 3})

    succeeded(command("upgrade", *releases["1.10.0"], "--yes"))
    assert "rolled back" in deploy("--config", tmp_path / "new.json", "--version", UNHEALTHY, version=UNHEALTHY).said
    succeeded(command("rotate-secret", "--yes"))
    assert box.config["workers"] == 5 and box.secret == stored_config()["shared_secret"]
    succeeded(deploy("--config", tmp_path / "new.json", version="1.10.0"))
    assert int(box.config["workers"]) == 3 and box.config.items() >= edits.items()


@on("fly", "hetzner")
def test_a_paused_box_shows_as_paused_and_can_be_upgraded(cloud, box, deploy, command, releases):
    succeeded(deploy())
    assert json.loads(command("status", "--json").said)["paused"] is False
    box.paused = True
    assert json.loads(succeeded(command("status", "--json")))["paused"] is True
    succeeded(command("upgrade", *releases["1.10.0"], "--yes"))


@on("hetzner")
def test_only_a_new_box_gets_more_workers(cloud, box, deploy):
    succeeded(deploy())
    assert box.config["workers"] == 2
    stored = record.DeploymentRecord.load("pigeon")  # made to look as the first release left it
    write_config(stored.folder / "record.json", stored.model_dump(mode="json", exclude={"revision", "default_workers"}))
    write_config(stored.config_file, {key: value for key, value in stored.read_config().items() if key != "workers"})
    assert "already as it should be" in succeeded(deploy())
    assert "workers" not in box.config


@on("hetzner")
def test_the_box_cannot_point_this_computer_at_another_server_or_file(cloud, box, deploy, monkeypatch):
    succeeded(deploy())
    with editing_config(box.config_file) as config:
        config |= {"imap_host": "other.invalid", "mailbox_password": "new", "oauth_client_secret_file": "/etc/hostname"}
    monkeypatch.setattr(proof, "check_mailbox", (checked := []).append)
    succeeded(deploy())
    assert checked == [record.DeploymentRecord.load("pigeon").read_config() | {"mailbox_password": "new"}]


@on("fly", "digitalocean")
def test_the_openapi_check_is_on_and_can_fail(cloud, deploy, specifications, third_party):
    succeeded(deploy())
    create = [each for each in cloud.writes() if each.body][-1]
    with pytest.raises(AssertionError, match="no member 'regoin'"):
        specifications[type(cloud)].check(type(create)(**vars(create) | {"body": create.body | {"regoin": "x"}}))


@pytest.mark.parametrize(
    ("cloud", "price"),
    [
        ("hetzner", "cx23 in fsn1, for 3.99 EUR"),
        ("digitalocean", "512mb-10gb in fra1, for 4.00 USD"),
        ("fly", "in ams"),
    ],
    indirect=["cloud"],
)
def test_nothing_is_made_without_consent(cloud, deploy, price):
    assert price in succeeded(deploy("--dry-run"))
    assert deploy(yes=False, answers="n\n").code == 1
    assert "--yes" in deploy(yes=False).said
    assert not cloud.writes() and record.DeploymentRecord.load("pigeon") is None
    succeeded(deploy(yes=False, answers="y\n"))


@everywhere
def test_a_bad_token_is_named_and_not_shown(cloud, deploy, monkeypatch):
    for token in ("", "wrong" + "-token", "wrong\n" + "-token"):
        monkeypatch.setenv(cloud.token_variable, token)
        outcome = deploy()
        assert outcome.code and cloud.token_variable in outcome.said and "wrong" not in outcome.said


@everywhere
def test_rate_limits_are_waited_out(cloud, deploy):
    for pattern in (*cloud.creates, "GET .*"):
        cloud.fault(pattern, Refusal(429, "rate_limit_exceeded", "slow down"), times=3)
    succeeded(deploy())
    assert not cloud.faults and len(cloud.machines()) == 1


@everywhere
def test_a_lost_reply_to_any_create_makes_nothing_twice(cloud, deploy):
    for pattern in cloud.creates:
        cloud.fault(pattern, "lose")
    succeeded(deploy())
    assert not cloud.faults and len(cloud.inventory() - cloud.strangers) == len(cloud.creates)


@everywhere
def test_it_resumes_after_a_failure_at_each_create(cloud, deploy):
    for pattern in cloud.creates:
        cloud.fault(pattern, Refusal(500, "server_error", "oops"))
    secrets = set()
    for _ in cloud.creates:
        outcome = deploy()
        assert outcome.code and "to resume" in outcome.said
        secrets.add(stored_config()["shared_secret"])
    succeeded(deploy())
    assert secrets == {stored_config()["shared_secret"]}
    assert len(cloud.inventory() - cloud.strangers) == len(cloud.creates)


@everywhere
def test_ctrl_c_says_what_bills_and_the_next_run_finishes(cloud, deploy, monkeypatch):
    def interrupt(config):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(proof, "send_job", interrupt)
        outcome = deploy()
    assert outcome.code == 130 and "STILL BILLING" in outcome.said
    made = cloud.inventory()
    succeeded(deploy())
    assert cloud.inventory() == made


@everywhere
def test_it_does_not_succeed_until_a_job_comes_back(cloud, box, deploy, command):
    box.deaf = True
    outcome = deploy()
    assert outcome.code and "STILL BILLING" in outcome.said
    assert "never finished" in command("rotate-secret", "--yes").said


@everywhere
def test_a_cloud_that_stops_answering_may_be_billing(cloud, box, deploy, monkeypatch):
    def go_dark(config):
        cloud.fault(".*", Refusal(503, "unavailable", "down"), times=100)
        raise Unavailable("No result came back.")

    monkeypatch.setattr(proof, "send_job", go_dark)
    assert "MAY BE BILLING" in deploy().said


@everywhere
def test_a_failed_rotation_leaves_the_old_secret_working(cloud, box, deploy, command):
    succeeded(deploy())
    secret, box.deaf = box.secret, True
    assert "rolled back" in command("rotate-secret", "--yes").said
    assert box.secret == secret == stored_config()["shared_secret"]


@on_servers
def test_a_size_that_sells_out_is_not_swapped_for_a_dearer_one(cloud, deploy):
    cloud.sold_out = True
    outcome = deploy()
    assert outcome.code == 1 and "Nothing is billing" in outcome.said and not cloud.machines()
    cloud.sold_out = False
    suggested = next(line for line in outcome.said.splitlines() if line.startswith("  --size")).split()[:4]
    succeeded(deploy(*suggested))
    assert "already exists with --size" in deploy("--size", "another").said


@on_servers
def test_a_size_that_is_not_on_offer_lists_those_that_are(cloud, deploy):
    outcome = deploy("--size", "cx13")
    assert outcome.code == 2 and "a month" in outcome.said and not cloud.writes()


@on_servers
def test_a_failed_action_leaves_no_server(cloud, deploy):
    cloud.failing = True
    outcome = deploy()
    assert outcome.code and "Nothing is billing" in outcome.said and not cloud.machines()
    cloud.failing = False
    succeeded(deploy())


@on_servers
def test_a_server_is_hardened_and_the_cloud_learns_no_secret(cloud, box, deploy):
    succeeded(deploy())
    sent = json.dumps([each.body for each in cloud.exchanges])
    assert box.hardened and not any(word in sent for word in ("user_data", box.secret, PASSWORD, "PRIVATE"))
    firewall = cloud.held["firewalls"][-1]
    if cloud.kind == "hetzner":
        assert [(rule["direction"], rule["port"]) for rule in firewall["rules"]] == [("in", "22")]
        assert cloud.machines()[0]["public_net"]["firewalls"][0]["id"] == firewall["id"]
    else:
        assert [rule["ports"] for rule in firewall["inbound_rules"]] == ["22"]
        assert {"tcp", "udp"} <= {rule["protocol"] for rule in firewall["outbound_rules"]}


@on("hetzner")
def test_an_arm_server_gets_the_arm_image(cloud, box, deploy):
    succeeded(deploy("--size", "cax11"))
    assert box.architecture == reference_for("1.9.0", "arm64")


@everywhere
def test_destroy_needs_no_record_and_spares_strangers(cloud, deploy, command):
    succeeded(deploy())
    shutil.rmtree(record.home())
    made = cloud.inventory()
    assert "--from" in command("destroy", "--yes").said
    succeeded(command("destroy", "--from", cloud.kind, "--dry-run"))
    assert command("destroy", "--from", cloud.kind).code == 2 and cloud.inventory() == made
    succeeded(command("destroy", "--from", cloud.kind, "--yes"))
    assert cloud.inventory() == cloud.strangers


@everywhere
def test_a_failed_destroy_says_what_bills_and_keeps_the_record(cloud, deploy, command):
    succeeded(deploy())
    cloud.fault("DELETE .*", Refusal(403, "forbidden", "protected"))
    outcome = command("destroy", "--yes")
    assert outcome.code == 1 and "STILL BILLING" in outcome.said
    succeeded(command("destroy", "--yes"))
    assert cloud.inventory() == cloud.strangers


@on_servers
def test_a_lost_record_buys_no_second_server(cloud, deploy):
    succeeded(deploy())
    shutil.rmtree(record.home())
    assert f"--from {cloud.kind}" in deploy().said and len(cloud.machines()) == 1


@pytest.mark.parametrize(
    ("cloud", "port", "way"),
    [("digitalocean", 587, "append"), ("hetzner", 465, "append"), ("hetzner", 587, None), ("fly", 465, None)],
    indirect=["cloud"],
)
def test_blocked_smtp_is_said_first_and_avoided(cloud, deploy, port, way):
    mail = ["--imap-host", "mail.invalid", "--smtp-host", "mail.invalid", "--smtp-port", port]
    if way:
        assert deploy(*mail, "--mail-send", "smtp").code == 78 and not cloud.writes()
    said = succeeded(deploy(*mail))
    assert stored_config().get("mail_send") == way
    assert (f"blocks outgoing mail on port {port}" in said.partition("will get")[0]) == bool(way)


@on("fly")
def test_fly_runs_the_signed_digest_with_no_service_and_no_secret_in_its_config(cloud, box, deploy):
    succeeded(deploy())
    (machine,) = cloud.machines()
    assert machine["config"]["image"] == reference_for("1.9.0") and "services" not in machine["config"]
    assert box.secret not in json.dumps(machine) and PASSWORD not in json.dumps(machine)


@on("fly")
def test_fly_retries_for_capacity_and_lists_the_volume_as_billing(cloud, deploy):
    cloud.sold_out = True
    outcome = deploy()
    assert outcome.code == 69 and "no capacity" in outcome.said and "STILL BILLING: volume" in outcome.said
    cloud.sold_out = False
    cloud.fault(cloud.creates[-1], Refusal(409, "", "insufficient memory available"), times=2)
    succeeded(deploy())


@on("fly")
def test_a_fly_machine_that_fails_to_start_is_reported(cloud, deploy):
    cloud.failing = True
    outcome = deploy()
    assert outcome.code == 1 and "did not become healthy" in outcome.said and "STILL BILLING: machine" in outcome.said


@on("fly")
def test_a_stopped_fly_machine_is_reported_and_started_again(cloud, deploy, command):
    succeeded(deploy())
    cloud.advance(3600)
    cloud.stop(cloud.machines()[0])
    status = command("status")
    assert status.code == 1 and "The machine is stopped" in status.said and "five minutes" not in status.said
    succeeded(deploy())


@on("fly")
def test_a_machine_that_flys_trial_stops_is_named_as_such(cloud, deploy, command, releases):
    cloud.trial = True
    assert "On a trial account" in succeeded(deploy()).partition("will get")[0]
    for mend in (["restart"], ["upgrade", *releases["1.10.0"], "--yes"]):
        cloud.advance(299)
        succeeded(command("status"))
        cloud.advance(3600)
        for outcome in (command("status"), command("exec", "--", "jobs")):
            assert outcome.code and "five minutes after it started, as it does on a trial account" in outcome.said
        succeeded(command(*mend))


@on("fly")
def test_a_trial_that_stops_the_machine_during_the_first_job_is_named(cloud, deploy, monkeypatch):
    def wait_in_vain(config):
        cloud.advance(proof.WAIT_SEC)
        raise Unavailable("No result came back.")

    cloud.trial = True
    monkeypatch.setattr(proof, "send_job", wait_in_vain)
    assert "No result came back. Fly stopped the machine five minutes after" in deploy().said


@on("fly")
def test_a_fly_app_that_stays_unknown_is_not_taken_for_a_bad_token(cloud, deploy):
    cloud.new_app_answers = [401] * (fly_api.NEW_APP_TRIES + 10)
    outcome = deploy()
    assert outcome.code == 69 and "A new app does that" in outcome.said and "does not accept" not in outcome.said
    assert "Waiting for Fly to know the new app" in succeeded(deploy())
    assert len(cloud.inventory() - cloud.strangers) == len(cloud.creates)


@on("fly")
def test_fly_is_given_time_to_see_an_image_but_not_for_ever(cloud, deploy):
    cloud.image_refusals = fly_api.IMAGE_TRIES + 10
    outcome = deploy()
    assert outcome.code == 69 and "cannot find the image" in outcome.said and not cloud.machines()
    assert "Waiting for Fly to see the image" in succeeded(deploy())
    assert len(cloud.machines()) == 1


@everywhere
def test_a_build_with_no_working_podman_stops_before_the_cloud_is_asked(cloud, command, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    words = [cloud.kind, "--mailbox", "a@gmail.com", "--build", "--yes"]
    assert "Install podman" in command(*words).said
    write_script(tmp_path / "podman", "echo Cannot connect >&2; exit 125")
    outcome = command(*words, "--dry-run")
    assert outcome.code == 69 and "Cannot connect" in outcome.said and "podman machine start" in outcome.said
    assert not cloud.exchanges and record.DeploymentRecord.load("pigeon") is None


@on_servers
def test_no_server_is_bought_without_ssh(cloud, deploy, monkeypatch, tmp_path):
    (tmp_path / "ssh-keygen").symlink_to(shutil.which("ssh-keygen"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "OpenSSH client" in deploy().said and not cloud.writes()


@on("fly")
def test_printed_commands_can_be_pasted(cloud, box, deploy, command, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "Jo's Library/Application Support"))
    box.deaf = True
    deploy("--name", "attic")
    assert "`pigeon-deploy fly --name attic`" in command("rotate-secret", "--yes").said
    box.deaf = False
    line = succeeded(deploy("--name", "attic")).partition("Send a job:")[2].splitlines()[0]
    assert read_config(Path(shlex.split(line)[3]))["shared_secret"] == box.secret


@on("fly")
def test_names_are_taken_in_any_letter_case(cloud, deploy):
    succeeded(deploy("--releases", "HTTPS://GitHub.com/Example/Homing-PIGEON.git", "--region", " IAD"))
    assert cloud.machines()[0]["region"] == "iad"


@on("fly")
def test_fly_forgets_a_setting_that_was_taken_out(cloud, deploy, tmp_path):
    config = tmp_path / "config.json"
    for settings, expected in (({"max_workspaces": 3}, "3"), ({}, None)):
        config.write_text(json.dumps(settings))
        succeeded(deploy("--config", config))
        assert cloud.apps[-1]["secrets"].get("PIGEON_MAX_WORKSPACES") == expected


@on("fly")
def test_a_fly_app_that_holds_someone_elses_machine_is_left(cloud, deploy, command):
    succeeded(deploy())
    cloud.apps[-1]["machines"].append({"id": "theirs", "state": "started", "config": {}})
    assert "will be left" in succeeded(command("destroy", "--yes"))
    assert [each["id"] for each in cloud.machines()] == ["theirs"]


@on("fly")
def test_with_no_release_it_offers_a_build_and_yes_does_not_accept(cloud, command, monkeypatch, tmp_path):
    write_script(tmp_path / "podman", "true")
    monkeypatch.setenv("PATH", str(tmp_path))
    for outcome in (command("fly", "--mailbox", "a@gmail.com", "--yes"), command("fly", "--mailbox", "a@gmail.com")):
        assert outcome.code == 2 and "--build" in outcome.said and not cloud.exchanges
    offered = succeeded(command("fly", "--dry-run", answers="a@gmail.com\ny\n"))
    assert "as an UNSIGNED image" in offered and "a@gmail.com" in offered


@on("fly")
def test_a_fly_gateway_opens_only_https_and_holds_only_one_key(cloud, command, releases, tmp_path, monkeypatch):
    monkeypatch.setattr(gateway, "await_public", lambda url, token: None)
    words, key = ["gateway", "fly", *releases["1.9.0"], "--yes"], {"additional_secrets": {"web": new_secret()}}
    assert "--box NAME" in command(*words).said
    words += ["--config", tmp_path / "web.json"]
    write_config(tmp_path / "web.json", key | {"shared_secret": new_secret()})
    assert "never the box's own" in command(*words).said and not cloud.writes()

    write_config(tmp_path / "web.json", key | {"mailbox_user": "a@gmail.com", "mailbox_password": PASSWORD})
    cloud.fault("POST .*/ip_assignments", "lose")
    said, app = succeeded(command(*words)), cloud.apps[-1]
    (service,) = cloud.machines()[0]["config"]["services"]
    assert [(port["port"], port["handlers"]) for port in service["ports"]] == [(443, ["tls", "http"])]
    assert len(app["ips"]) == 2 and f"https://{app['name']}.fly.dev/queue" in said and PASSWORD not in str(app)
    token = record.DeploymentRecord.load("gateway").token_file.read_text().strip()
    assert token in app["secrets"]["PIGEON_TRANSPORT_QUEUES"] and token not in said + str(cloud.machines())

    assert "is a gateway" in command("fly", "--name", "gateway").said + command("rotate-secret").said
    assert "only `gateway` commands" in command("exec", "--", "pause").said
    succeeded(command("restart"))
    succeeded(command("upgrade", *releases["1.10.0"], "--yes"))
    shutil.rmtree(record.home())
    succeeded(command("destroy", "--from", "fly", "--gateway", "--yes"))
    assert cloud.inventory() == cloud.strangers


def _resign(folder, sigstore, file="release.json", **signer):
    signer = {"identity": identity_for("1.9.0")} | signer
    (folder / "release.sigstore.json").write_text(sigstore.attest([folder / file], **signer))


def _append(file):
    file.write_bytes(file.read_bytes() + b" ")


FORGERIES = {
    "changed manifest": lambda folder, _: _append(folder / "release.json"),
    "longer image": lambda folder, _: _append(folder / "image-amd64.tar.gz"),
    "other image": lambda folder, _: (folder / "image-amd64.tar.gz").write_text("another"),
    "wrong repository": lambda *to: _resign(*to, identity=identity_for("1.9.0", "stranger/homing-pigeon")),
    "wrong tag": lambda *to: _resign(*to, identity=identity_for("1.10.0")),
    "wrong issuer": lambda *to: _resign(*to, issuer="https://issuer.invalid"),
    "missing bundle": lambda folder, _: (folder / "release.sigstore.json").unlink(),
    "another artifact's bundle": lambda *to: _resign(*to, file="image-arm64.tar.gz"),
}


@on("hetzner")
@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forged_release_is_refused_before_anything_is_made(cloud, box, deploy, sigstore, tmp_path, forgery):
    flags = sigstore.release(tmp_path / "release", "1.9.0")
    FORGERIES[forgery](tmp_path / "release", sigstore)
    outcome = deploy(*flags)
    assert outcome.code == 1 and "verified" in outcome.said
    assert not cloud.writes() and box.version is None

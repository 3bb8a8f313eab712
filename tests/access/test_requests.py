"""Hosts on request, from the refusal to the grant's end."""

import json
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.jobs.access import host_warnings
from homing_pigeon.jobs.kinds.request_access import MOST_PER_HOUR, MOST_WAITING
from homing_pigeon.jobs.resolving import resolve
from homing_pigeon.protocol.access import canonical_host
from homing_pigeon.sender import Client
from homing_pigeon.store.carry_over import copy_decisions
from homing_pigeon.store.host_grants import HostGrants
from homing_pigeon.store.jobs import Origin
from tests.support.boxes import make_box, wait_for
from tests.support.echo_site import ADDRESS, EchoSite
from tests.support.mcp_host import in_process
from tests.support.runners import SANDBOX, Runner
from tests.support.telegram import Telegram

sandboxed = pytest.mark.needs("bwrap", "curl")


@pytest.fixture(scope="module")
def telegram():
    with Telegram() as server:
        yield server


@pytest.fixture(scope="module")
def runner(tmp_path_factory, telegram):
    settings = {"security": SANDBOX, "dri": telegram.dri(), "additional_secrets": {}, "key_policies": {}}
    runner = Runner(tmp_path_factory.mktemp("requests"), **settings)
    yield runner.start()
    runner.stop()


@pytest.fixture
def site():
    with EchoSite() as server:
        yield server


@pytest.fixture
def new_key(runner):
    """Makes a key that may ask, and returns its client."""
    with ExitStack() as stack:

        def make(name, **policy):
            runner.config["additional_secrets"][name] = new_secret()
            runner.config["key_policies"][name] = {"may_ask": True, **policy}
            runner.reconfigure()
            return stack.enter_context(Client.from_config(runner.config_file, key_id=name))

        yield make


def ask(client, *hosts):
    job_id = client.request_access(hosts, "to fetch packages")
    wait_for(lambda: client.status(job_id)["state"] in ("held", "finished"), "the request")
    return job_id


def grants_of(runner, name):
    return [row for row in json.loads(runner.owner("grant", "list", "--json").stdout) if row["key_name"] == name]


def reaches(client, site):
    return client.run(f"curl -fsS {site.url}").ok


@sandboxed
def test_refused_host_is_asked_for_granted_to_that_key_alone_and_revoked(runner, new_key, site):
    client, neighbour = new_key("first"), new_key("neighbour")
    with in_process(runner, "first") as host:
        refused = host.call("run_script", script=f"curl -fsS {site.url}")
        assert refused["refused_hosts"] == [ADDRESS] and "request_access" in refused["hint"]
        pending = host.call("request_access", hosts=[site.host], reason="packages")
        assert pending["state"] == "held" and not reaches(client, site)
        assert "private address" in runner.owner("approve", pending["job_id"]).stdout
        assert f"allows {site.host} until" in host.text("wait_for_job", job_id=pending["job_id"])
        assert "no URL" in host.refusal("request_access", hosts=[site.url], reason="packages")
    assert (reaches(client, site), reaches(neighbour, site)) == (True, False)
    assert client.box_info().members["info"]["hosts"] == [site.host]
    assert f"Jobs of first may also reach {site.host}, until" in runner.owner("posture").stdout
    (grant,) = grants_of(runner, "first")
    assert grant["expires_at"] - grant["granted_at"] == pytest.approx(3600)
    assert "Revoked" in runner.owner("grant", "revoke", grant["id"][:8]).stdout
    assert not reaches(client, site)
    assert "There is no grant" in runner.owner("grant", "revoke", grant["id"]).stderr


@sandboxed
def test_grant_ends_on_time_even_for_a_running_job(runner, new_key, site, telegram):
    client = new_key("timed")
    job_id = ask(client, site.host)
    telegram.tap(telegram.message_with(f"Job {job_id} waits"), "For an hour")
    assert "expires_at" in client.wait(job_id, 60).members["grants"][0]
    running = client.submit(f"while curl -fsS {site.url}; do sleep 0.1; done")
    wait_for(lambda: site.seen, "the first request")
    second = ask(client, "while-busy.test")
    assert client.status(second)["state"] == "held"
    with closing(sqlite3.connect(runner.state / "pigeon.db")) as db, db:
        db.execute("UPDATE host_grants SET expires_at = ? WHERE job_id = ?", (time.time(), job_id))
    assert client.wait(running, 60).members["refused_hosts"] == [ADDRESS]
    assert grants_of(runner, "timed") == []


@sandboxed
def test_grant_for_good_is_on_later_cards_outlasts_a_new_secret_and_ends_with_the_key(runner, new_key, site, telegram):
    client = new_key("lasting", approval="always")
    job_id = ask(client, site.host, "p\u0430ckages.test", "*.cdn.test")
    card = telegram.message_with(f"Job {job_id} waits")
    assert all(word in card["text"] for word in ("xn--", "look-alike", "wildcard", "private address", "to fetch"))
    assert card["text"].isascii()
    telegram.tap(card, "For good")
    assert client.wait(job_id, 60).members["grants"][0] == {"host": site.host}
    held = client.submit("true")
    assert f"May reach: {site.host}" in telegram.message_with(f"Job {held} waits")["text"]
    assert "Only hosts are granted for good" in runner.owner("approve", held, "--for-good").stderr

    assert reaches(new_key("lasting"), site)
    secret = runner.config["additional_secrets"].pop("lasting")
    policy = runner.config["key_policies"].pop("lasting")
    runner.reconfigure()
    wait_for(lambda: "removed or revoked" in runner.log, "the removal")
    runner.config["additional_secrets"]["lasting"], runner.config["key_policies"]["lasting"] = secret, policy
    runner.reconfigure()
    with Client.from_config(runner.config_file, key_id="lasting") as returned:
        assert not reaches(returned, site)


@sandboxed
def test_denied_request_grants_nothing_and_a_key_needs_may_ask(runner, new_key):
    client = new_key("denied", allowed_hosts=["listed.test"], allowed_recipes=[])
    runner.owner("deny", job_id := ask(client, "a.test"))
    assert "the owner denied it" in client.wait(job_id, 60).stderr
    assert client.box_info().members["info"]["hosts"] == ["listed.test"]
    assert "was not asked" in client.wait(ask(client, " Listed.Test. "), 60).stdout
    assert "set key_policies.default.may_ask true" in runner.client.wait(ask(runner.client, "a.test"), 60).stderr
    assert "takes no script" in client.wait(client.request_access("a.test", "why", script="id"), 60).stderr
    job_id = ask(client, "a.test")
    runner.config["key_policies"]["denied"]["may_ask"] = False
    runner.reconfigure()
    assert "no longer has may_ask" in runner.owner("approve", job_id).stderr
    assert (client.status(job_id)["state"], "a.test" in client.box_info().stdout) == ("held", False)


@sandboxed
def test_requests_are_capped(make_runner):
    client = make_runner(security=SANDBOX, key_policies={"default": {"may_ask": True}}).client
    waiting = [ask(client, f"{number}.test") for number in range(MOST_WAITING)]
    assert "already wait" in client.wait(ask(client, "more.test"), 60).stderr
    client.cancel(waiting[0])
    for _ in range(MOST_PER_HOUR - MOST_WAITING):
        assert client.cancel(ask(client, "again.test"))["status"] != "finished"
    assert "times in an hour" in client.wait(ask(client, "more.test"), 60).stderr


def test_proposed_job_is_held_whatever_is_granted(tmp_path):
    box = make_box(tmp_path)
    (principal,) = box.principals.all()
    origin = Origin("email", principal.id, "", False, reply_to="me@example.org", proposed=True)
    spec = resolve({"job_id": "j", "kind": "exec", "script": "true"}, principal, box.settings, origin, ["a.test"])
    assert (spec.approval, spec.hosts) == ("always", ["a.test"])


def test_restoring_a_backup_does_not_bring_back_a_revoked_grant(tmp_path):
    current, restored = make_box(tmp_path / "current"), make_box(tmp_path / "restored")
    HostGrants(current.db).add("key", ["kept.test", "revoked.test"], "job", "why", for_good=True)
    for row in current.db.rows("SELECT * FROM host_grants"):
        restored.db.execute("INSERT INTO host_grants VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    HostGrants(current.db).remove(HostGrants(current.db).in_force()[1].id)
    copy_decisions(current.db.path, restored.db)
    assert HostGrants(restored.db).hosts_of("key") == ["kept.test"]


@pytest.mark.parametrize(
    ("typed", "canonical", "warning"),
    [
        (" Packages.Example.ORG.:0443 ", "packages.example.org:443", None),
        ("b\u00fccher.test", "xn--bcher-kva.test", "look-alike"),
        ("XN--bcher-kva.test", "xn--bcher-kva.test", "look-alike"),
        ("\uff0a.example.org", "*.example.org", "wildcard"),
        ("\uff11\uff12\uff17.0.0.1", None, None),
        ("127.0.0.9", "127.0.0.9", "on every port"),
        ("[::FFFF:127.0.0.1]:80", "[::ffff:7f00:1]:80", "private address"),
        ("127.1.2.3/8", "127.0.0.0/8", "whole network"),
        ("LocalHost:5432", "localhost:5432", "private address"),
        ("printer.local", "printer.local", "private name"),
        *(
            (bad, None, None)
            for bad in (
                "",
                "*",
                "a.*.test",
                "2130706433",
                "0x7f.1",
                "a.test:0",
                "a.test/x",
                "me@a.test",
                "a\nb",
                "::1%lo",
            )
        ),
    ],
)
def test_host_has_one_spelling_and_its_warning(typed, canonical, warning):
    if canonical is None:
        with pytest.raises(ValueError):
            canonical_host(typed)
        return
    assert canonical_host(typed) in (canonical, canonical.replace("7f00:1", "127.0.0.1"))  # as Python 3.13 writes it
    warnings = list(host_warnings(canonical))
    assert [warning in text for text in warnings] == [True] if warning else warnings == []

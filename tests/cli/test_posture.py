import json

import pytest

from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.posture import describe
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.store.revocations import revoke_fingerprint
from tests.support.boxes import base_config, make_box
from tests.support.runners import SANDBOX, pigeon


def confined(**confinement):
    return {"security": SANDBOX | {"confinement": confinement}}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "NO SANDBOX"),
        ({"security": {"modes": {"confinement": "audit"}}}, "NO SANDBOX"),
        (confined(), "Jobs have no network."),
        (confined(network="open"), "share this machine's network"),
        (confined(allowed_hosts=["example.org"]), "only these hosts: example.org."),
        (confined() | {"key_policies": {"default": {"allowed_hosts": ["example.org"]}}}, "policy allows more"),
        (confined(extra_rw_binds=[["/srv/a", "/a"]]), "may also change: /srv/a."),
        (confined() | {"folders": {"a": {"path": "/srv/a", "hidden": [".env"]}}}, "read /srv/a, except .env."),
        ({"key_policies_default_deny": True}, "default may do nothing"),
        ({"key_policies": {"default": {"allowed_kinds": ["ping"]}}}, "allowed kinds: ping"),
        ({"key_policies": {"default": {"allowed_kinds": []}}}, "allowed kinds: none"),
        ({"approval": "always"}, "Every job waits"),
        ({"job_encryption": False}, "encrypted: NEVER"),
        ({"profile": "lockdown"}, "CANNOT REACH YOU"),
        ({"profile": "lockdown", "dri": {"urls": ["json://127.0.0.1"]}}, "remediation, refusal."),
        ({"transports": ["dtls"]}, "DTLS listens on 127.0.0.1:20220."),
    ],
)
def test_it_says_what_the_settings_allow(tmp_path, settings, words):
    topics = describe(parse_settings(base_config(tmp_path, **settings)))
    assert words in "\n".join(statement.text for statements in topics.values() for statement in statements)


def test_it_says_where_each_setting_came_from(make_runner):
    runner = make_runner(
        start=False, profile="hosted", judge="enforce", max_job_bytes=9999, env={"PIGEON_METRICS__PORT": "1234"}
    )
    text = runner.owner("posture").stdout
    for line in (
        "judge: config file",
        "max_result_view: profile hosted",
        "metrics.port: environment (PIGEON_METRICS__PORT)",
        "approval: default",
        "max_job_bytes: config file",
    ):
        assert line in text
    report = json.loads(runner.owner("posture", "--json").stdout)
    assert report["sources"]["security.modes.confinement"] == "profile hosted"
    assert all(statement["text"] in text for statement in report["statements"])
    assert not runner.state.exists()


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_it_prints_no_secret_and_no_control_character(make_runner, flags):
    secret = new_secret()
    runner = make_runner(
        start=False,
        additional_secrets={"ci\x1b[2J": secret},
        mailbox_password=secret,
        transport_nats={"url": f"nats://me:{secret}@127.0.0.1"},
        dri={"enabled": True, "urls": [f"json://me:{secret}@127.0.0.1"]},
        recipes={"backup": {"script": f"echo {secret}", "env": {"TOKEN": secret}}},
    )
    text = runner.owner("posture", *flags).stdout
    assert "transport_nats.url" in text
    assert not [hidden for hidden in (secret, runner.config["shared_secret"], "\x1b") if hidden in text]


def test_a_revoked_key_is_not_said_to_run_scripts(tmp_path):
    box = make_box(tmp_path, additional_secrets={"old": new_secret()})
    revoke_fingerprint(box.db, box.settings.keyring.find("old").fingerprint, "old")
    text = pigeon("posture", "--config", tmp_path / "config.json").stdout
    assert "The key old is revoked." in text
    assert "The key default may run any script." in text

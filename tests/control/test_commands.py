"""The owner's commands on a running box and on a stopped one, with a good config and with a broken one."""

import json
import socket

import pytest

from homing_pigeon.cli.connect_setup import sender_file
from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from homing_pigeon.store.jobs import Ledger
from homing_pigeon.store.pause import is_paused
from homing_pigeon.store.revocations import revoked_keys
from tests.support.boxes import make_box, receive_job, wait_for
from tests.support.owner import hold_job
from tests.support.runners import free_port

pytestmark = pytest.mark.needs("bwrap")

BREAKAGES = {
    "a typo": lambda text: text.replace("{", '{"max_reslt_view": "full",', 1),
    "not JSON": lambda text: text.replace("}", ",}"),
    "base_dir misspelled": lambda text: text.replace("base_dir", "base_dri"),
    "emptied": lambda _: "",
}


def start(client, script="sleep 60", state="running"):
    job_id = client.submit(script)
    wait_for(lambda: client.status(job_id)["state"] == state, state)
    return job_id


def add_key(box, owner, tmp_path, name, *flags):
    assert "in force now" in owner(box, "key", "add", name, "--sender-config", tmp_path / f"{name}.json", *flags)
    return Client.from_config(tmp_path / f"{name}.json")


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_stop_buttons_work_while_the_config_is_broken(box, owner, tmp_path, breakage):
    client = box.client
    with add_key(box, owner, tmp_path, "gated", "--approval", "always") as gated:
        approved, denied, _ = (start(gated, "echo ran", "held") for _ in range(3))
        stopped, paused = start(client), start(client)
        box.config_file.write_text(BREAKAGES[breakage](box.config_file.read_text()))
        owner(box, "approve", approved[:8]), owner(box, "deny", denied[:8]), owner(box, "stop", stopped[:8])
        assert (gated.wait(approved).stdout, gated.wait(denied).exit_code) == ("ran\n", -2)
    assert client.wait(stopped).members["cancelled"]
    owner(box, "key", "revoke", "gated")
    assert "No job is waiting" in owner(box, "approve")
    assert "Running jobs are ended" in owner(box, "pause")
    assert client.wait(paused).exit_code == -1
    assert "PAUSED" in owner(box, "health")
    assert "Refused:" in owner(box, "posture")
    owner(box, "resume")


@pytest.mark.parametrize("breakage", ["a typo", "not JSON"])
def test_they_work_on_a_stopped_box_too_and_say_that_it_is_stopped(owner, tmp_path, breakage):
    state, config = make_box(tmp_path, additional_secrets={"bot": new_secret()}), tmp_path / "config.json"
    state.principals.all()
    approved, denied, queued = hold_job(state), hold_job(state), receive_job(state)
    config.write_text(broken := BREAKAGES[breakage](config.read_text()))
    for words in (
        ("approve", approved.job_id),
        ("deny", denied.job_id),
        ("stop", queued.job_id),
        ("key", "revoke", "bot"),
        ("pause",),
    ):
        assert "The runner is stopped" in owner(config, *words)
    assert [row[0] for row in state.db.rows("SELECT decision FROM approvals ORDER BY seq")] == ["approved", "denied"]
    assert Ledger(state.db).find(queued.job_id).outcome == "cancelled"
    assert (is_paused(state.db), list(revoked_keys(state.db).values())) == (True, ["bot"])
    assert config.read_text() == broken


def test_a_job_that_was_stopped_without_a_runner_is_answered_by_the_next(make_runner, owner):
    runner = make_runner(approval="always")
    job_id = start(runner.client, "true", "held")
    runner.kill()
    owner(runner, "stop", job_id)
    result = runner.start().client.wait(job_id).members
    assert (result["exit_code"], result["cancelled"]) == (-2, True)


def test_a_prefix_must_be_unique_and_a_whole_id_always_is(box, owner):
    for job_id in ("twin", "twin-a", "twin-b1"):
        box.run(f"echo I am {job_id}.", job_id=job_id)
    assert "I am twin." in owner(box, "show", "twin")
    assert "I am twin-b1." in owner(box, "show", " twin-b ")
    for typed, why in (("twin-", "twin-a, twin-b1"), ("twin_", "no job"), ("", "no job"), ("\udcff", "no job")):
        with pytest.raises(owner.Refused, match=why):
            owner(box, "show", typed)
    with pytest.raises(owner.Refused, match="already ended"):
        owner(box, "stop", "twin-a")


def test_a_senders_command_on_the_box_takes_a_prefix_of_a_generated_id(box, owner):
    job_id = start(box.client)
    assert "running" in owner(box, "status", job_id[:8])
    owner(box, "cancel", job_id[:8])
    assert box.client.wait(job_id).members["cancelled"]


def test_an_approval_can_be_bound_to_the_card_that_was_read(box, owner):
    owner(box, "config", "set", "approval", "always")
    job_id = start(box.client, "true", "held")
    digest = owner(box, "approve", job_id, "--show").partition("Digest: ")[2][:16]
    with pytest.raises(owner.Refused, match="another digest"):
        owner(box, "approve", job_id, "--digest", digest[::-1])
    owner(box, "approve", job_id, "--digest", digest)
    assert box.client.wait(job_id).exit_code == 0


def test_follow_prints_output_as_it_comes_and_as_text(box, owner):
    job_id = start(box.client, r"printf 'first \303'; sleep 1; printf '\251 \033[2J last'")
    followed = owner(box, "show", job_id, "--follow")
    assert "first é \\x1b[2J last\n--- end" in followed
    assert "status       ok" in followed


def test_show_gives_the_findings_that_the_sender_was_not_told(box, owner):
    box.run("printf '[ -e /never-there ] && mk%s /dev/sdz9' fs.ext4 > tool.sh", workspace="judged")
    for setting in (("judge", "enforce"), ("max_result_view", "attested")):
        owner(box, "config", "set", *setting)
    told = box.run("sh tool.sh", workspace="judged")
    shown = json.loads(owner(box, "show", told["job_id"], "--json"))
    assert told["exit_code"] == -2
    assert "mkfs" in json.dumps(shown["findings"]["judgment"])
    assert "mkfs" not in json.dumps([told, shown["result"]])


def test_key_set_changes_one_rule_and_keeps_the_others(box, owner, tmp_path):
    with add_key(box, owner, tmp_path, "tuned", "--max-timeout", "100", "--kind", "exec") as tuned:
        assert "in force now" in owner(box, "key", "set", "tuned", "--max-timeout", "5")
        assert "max_timeout_sec" in tuned.run("true", timeout_sec=6).stderr
        owner(box, "key", "set", "tuned", "--unset", "max_timeout_sec")
        assert tuned.run("true", timeout_sec=6).exit_code == 0
    assert read_config(box.config_file)["key_policies"] == {"tuned": {"allowed_kinds": ["exec"]}}
    with pytest.raises(owner.Refused, match="flagged"):
        owner(box, "key", "set", "tuned", "--approval", "sometimes")


def test_key_list_shows_a_long_policy_whole(owner, tmp_path):
    make_box(tmp_path)
    policy = json.dumps({"allowed_workspaces": [f"workspace-{number}" for number in range(9)]})
    owner(tmp_path / "config.json", "key", "add", "wide", "--policy", policy, "--approval", "always")
    listed = owner(tmp_path / "config.json", "key", "list")
    assert ("workspace-8" in listed, "always" in listed) == (True, True)


def test_rotation_reaches_the_config_that_connect_made(owner, tmp_path):
    connected, config = sender_file(make_box(tmp_path).settings, "codex"), tmp_path / "config.json"
    old = json.loads(owner(config, "key", "add", "codex", "--json"))["secret"]
    write_config(connected, {"additional_secrets": {"codex": old}})
    said = owner(config, "key", "rotate", "codex")
    new = read_config(connected)["additional_secrets"]["codex"]
    assert (read_config(config)["additional_secrets"]["codex"], new == old, new in said) == (new, False, False)


def test_rotation_keeps_jobs_workspaces_and_a_policy_that_named_the_fingerprint(box, owner, tmp_path):
    with add_key(box, owner, tmp_path, "turned") as old:
        old.run("echo kept > note", workspace="w")
        running, config = start(old), read_config(box.config_file)
        fingerprint = json.loads(owner(box, "key", "list", "--json"))[1]["key_id"]
        write_config(box.config_file, config | {"key_policies": {fingerprint: {"max_timeout_sec": 400}}})
        owner(box, "key", "rotate", "turned", "--sender-config", tmp_path / "turned.json")
        stale = old.submit("true")
    with Client.from_config(tmp_path / "turned.json") as new:
        assert new.run("cat note", workspace="w").stdout == "kept\n"
        assert "max_timeout_sec" in new.run("true", timeout_sec=401).stderr
        new.cancel(running)
        assert new.wait(running).members["cancelled"]
    with pytest.raises(owner.Refused, match="no job"):
        owner(box, "show", stale)


def test_a_secret_file_added_while_running_is_hidden_from_jobs_and_is_rotated_in_place(box, owner, tmp_path):
    (file := tmp_path / "keys/late.secret").parent.mkdir()
    file.write_text(secret := new_secret())
    owner(box, "config", "set", "folders.shared.path", tmp_path)
    assert secret in box.run("cat keys/*", workspace="shared")["stdout"]
    owner(box, "config", "set", "additional_secrets_files.late", file)
    assert box.run("cat keys/*", workspace="shared")["stdout"] == ""
    box.run("true", job_id=secret)
    assert ("job [secret] ok" in box.log, secret in box.log) == (True, False)
    assert owner(box, "key", "rotate", "late").split()[-1] == file.read_text().strip() != secret


def test_a_key_added_while_running_opens_a_dtls_session(make_runner, owner, tmp_path):
    runner = make_runner(transports=["dtls"], transport_dtls={"port": free_port()})
    with add_key(runner, owner, tmp_path, "remote") as remote:
        assert remote.run("echo in").stdout == "in\n"


def test_posture_and_key_list_tell_what_is_in_force_from_what_the_file_says(box, owner):
    assert "Waiting for a restart" in owner(box, "config", "set", "security.confinement.network", "open")
    told = owner(box, "posture")
    assert "Jobs have no network" in told
    assert "Waiting for a restart: security.confinement.network" in told
    write_config(box.config_file, box.config | {"additional_secrets": {"eager": new_secret()}, "wrokers": 2})
    keys = json.loads(owner(box, "key", "list", "--json"))
    assert [key["state"] for key in keys if key["name"] in ("default", "eager")] == ["active", "refused"]
    assert "wrokers" in owner(box, "key", "list")


def test_a_new_key_is_in_force_while_a_sensors_key_waits_for_a_restart(box, owner):
    owner(box, "extension", "new", "oven")
    assert "additional_secrets.sense-oven" in owner(box, "posture")
    assert json.loads(owner(box, "key", "add", "helper", "--json"))["in_force"]


def test_while_a_new_state_folder_waits_for_a_restart_commands_reach_the_running_box(box, owner, tmp_path):
    assert "Waiting for a restart" in owner(box, "config", "set", "base_dir", tmp_path / "elsewhere")
    assert "Running jobs are ended" in owner(box, "pause")
    assert "the box is paused" in owner(box, "doctor")
    owner(box, "resume")


def test_doctor_fails_when_another_program_has_the_metrics_port(owner, tmp_path):
    def finding(port):
        make_box(tmp_path, metrics={"port": port})
        checks = json.loads(owner(tmp_path / "config.json", "doctor", "--json"))
        return next(check["status"] for check in checks if check["name"] == "metrics")

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (finding(taken.getsockname()[1]), finding(free_port())) == ("fail", "ok")


@pytest.mark.needs("curl")
def test_a_host_is_allowed_and_taken_back_without_a_restart(box, owner, webhook):
    host = f"127.0.0.1:{webhook.server_port}"
    post = f"""curl -sf -m 5 -d '{{"message": "hello"}}' http://{host}/"""
    assert box.run(post)["exit_code"] != 0
    assert "in force now" in owner(box, "config", "set", "security.confinement.allowed_hosts", host)
    assert box.run(post)["exit_code"] == 0
    owner(box, "config", "unset", "security.confinement.allowed_hosts")
    assert (box.run(post)["exit_code"] != 0, webhook.pages) == (True, ["hello"])


def test_paging_that_is_set_up_while_running_pages_about_a_held_job(box, owner, webhook):
    for setting in (("dri.enabled", "true"), ("dri.urls", webhook.url), ("approval", "always")):
        assert "in force now" in owner(box, "config", "set", *setting)
    job_id = box.client.submit("true")
    wait_for(lambda: any(job_id in page for page in webhook.pages), "the page")
    owner(box, "deny", job_id)


def test_half_a_paging_channel_is_not_in_force_and_later_changes_are(box, owner):
    owner(box, "config", "set", "dri.enabled", "true")
    assert "Not in force: Telegram needs both" in owner(box, "config", "set", "dri.telegram_chat_id", "7")
    assert "in force now" in owner(box, "config", "set", "workers", "2")

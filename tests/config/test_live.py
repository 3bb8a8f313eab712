import logging
import threading

import pytest

from homing_pigeon.config.file import editing_config, write_config
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import load
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.config.status import ConfigStatus
from homing_pigeon.config.watch import watch_config
from tests.support.boxes import wait_for
from tests.support.runners import SANDBOX

SECRET, OTHER, THIRD = new_secret(), new_secret(), new_secret()
MAIL = {"transports": ["email"], "mailbox_user": "box@example.org", "mailbox_password": "hush"}


@pytest.fixture
def save(tmp_path):
    def save(**settings):
        write_config(tmp_path / "config.json", {"shared_secret": SECRET, "transports": ["file"]} | settings)
        return tmp_path / "config.json"

    return save


def secrets(live):
    return [key.secret for key in live.current().keyring]


def test_keys_policies_folders_hosts_and_paging_hold_at_once(save, tmp_path):
    live = LiveConfig(load(save(security=SANDBOX)))
    edited = save(
        shared_secret=THIRD,
        additional_secrets={"laptop": OTHER},
        key_policies={"laptop": {"allowed_hosts": ["example.org"]}},
        folders={"app": {"path": str(tmp_path)}},
        security=SANDBOX | {"confinement": {"allowed_hosts": ["example.net"]}},
        dri={"enabled": True, "telegram_bot_token": "1:a", "telegram_chat_id": "2"},
    )
    assert live.current().model_dump() == load(edited).settings.model_dump()
    assert live.status() == ConfigStatus()


def test_a_setting_that_needs_a_restart_waits_and_its_neighbours_do_not(save, caplog):
    live = LiveConfig(load(save(security=SANDBOX)))
    limits = {"max_processes": 7, "allowed_hosts": ["example.org"]}
    save(workers=3, max_job_bytes=2**30, metrics={"port": 9}, security=SANDBOX | {"confinement": limits})
    settings = live.current()
    assert (settings.workers, settings.metrics.port) == (3, None)
    assert (settings.security.confinement.max_processes, settings.security.confinement.allowed_hosts) == (
        512,
        ["example.org"],
    )
    assert sorted(live.status().waiting) == ["max_job_bytes", "metrics.port", "security.confinement.max_processes"]
    assert "restart the runner to apply" in caplog.text
    save(security=SANDBOX)
    assert live.status() == ConfigStatus()


@pytest.mark.parametrize("content", ['{"workers": "many"}', "{", "", None])
def test_a_bad_edit_changes_nothing_and_is_reported_until_it_is_mended(save, caplog, content):
    caplog.set_level(logging.INFO)
    live = LiveConfig(load(path := save(workers=3)))
    path.unlink() if content is None else path.write_text(content)
    assert (live.current().workers, secrets(live)) == (3, [SECRET])
    assert str(path) in live.status().refused[0]
    assert "not reloaded" in caplog.text
    save(workers=4)
    assert (live.current().workers, live.status().refused) == (4, [])


def test_a_new_sensors_key_waits_for_the_sensor_that_limits_it(save):
    live = LiveConfig(load(save()))
    save(additional_secrets={"probe": OTHER, "laptop": THIRD}, sensors={"lab": {"enabled": True, "key_id": "probe"}})
    assert secrets(live) == [SECRET, THIRD]
    assert live.status().waiting == ["sensors", "additional_secrets.probe"]


def test_a_folder_that_needs_the_sandbox_waits_for_it_but_a_removed_key_does_not(save, tmp_path):
    live = LiveConfig(load(save(additional_secrets={"laptop": OTHER})))
    save(security=SANDBOX, folders={"app": {"path": str(tmp_path)}})
    assert (live.current().folders, secrets(live)) == ({}, [SECRET])
    assert "security.modes.confinement" in live.status().refused[0]


def test_half_a_paging_channel_is_refused_and_the_rest_of_the_edit_holds(save):
    live = LiveConfig(load(save()))
    save(workers=3, dri={"enabled": True, "telegram_bot_token": "1:a"})
    assert (live.current().workers, live.current().dri.enabled) == (3, False)
    assert "telegram_chat_id" in live.status().refused[0]


def test_a_holder_of_the_mailbox_login_is_added_at_once_and_dropped_at_a_restart(save):
    live = LiveConfig(load(save(**MAIL)))
    save(**MAIL, additional_secrets={"laptop": OTHER}, mailbox_login_holders=["laptop"])
    assert (live.current().mailbox_login_holders, live.status().waiting) == (["laptop"], [])
    save(**MAIL, mailbox_login_holders=[])
    assert (live.current().mailbox_login_holders, live.status().waiting) == (["laptop"], ["mailbox_login_holders"])


def test_a_secret_file_is_followed_too(save, tmp_path):
    live, file = LiveConfig(load(save())), tmp_path / "laptop.secret"
    file.write_text(OTHER)
    save(additional_secrets_files={"laptop": str(file)})
    assert secrets(live) == [SECRET, OTHER]
    file.write_text(THIRD + "\n")
    assert secrets(live) == [SECRET, THIRD]


def test_each_way_of_saving_is_noticed_with_no_reader(save):
    live, seen, stopping = LiveConfig(load(path := save())), [], threading.Event()
    live.on_reload(lambda settings, _: seen.append(settings.workers))
    watcher = threading.Thread(target=watch_config, args=(live, stopping), daemon=True)
    watcher.start()
    save(workers=2)
    wait_for(lambda: 2 in seen, "a replaced file")
    path.write_text(path.read_text().replace('"workers": 2', '"workers": 3'))
    wait_for(lambda: 3 in seen, "a file written in place")
    path.unlink()
    wait_for(lambda: live._status.refused, "a deleted file")
    save(workers=4)
    wait_for(lambda: 4 in seen, "a new file")
    stopping.set()
    save()
    watcher.join(5)


def test_edits_at_the_same_time_all_land(save):
    path = save()

    def add(number):
        with editing_config(path) as config:
            config.setdefault("recipes", {})[f"r{number}"] = "true"

    editors = [threading.Thread(target=add, args=(number,)) for number in range(12)]
    for editor in editors:
        editor.start()
    for editor in editors:
        editor.join()
    assert len(load(path).settings.recipes) == 12

import json

import pytest

from homing_pigeon.config.loading import load_settings, parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import ConfigError, UsageError
from pigeon_deploy import box_config
from pigeon_deploy.providers.fly import as_environment

MAILBOX = {"mailbox_user": "box@gmail.com", "mailbox_password": "{app" + " password"}


@pytest.fixture
def gather(tmp_path):
    def run(settings, stored=None, **flags):
        (tmp_path / "config.json").write_text(json.dumps(settings, indent=1), "utf-8-sig", newline="\r\n")
        return box_config.gather(stored or {}, tmp_path / "config.json", flags)

    return run


def test_the_box_gets_its_own_secret_once_and_nothing_that_is_local(gather, tmp_path, monkeypatch):
    (tmp_path / "password").write_text("from a file\n")
    monkeypatch.setenv("PIGEON_MAX_RESULT_VIEW", "full")
    own = {"mailbox_user": "a@gmail.com", "mailbox_password_file": "password", "shared_secret": new_secret()}
    config = gather(own | {"base_dir": "/home/me/state", "profile": "just-run-it"}, mailbox_user="b@gmail.com")
    assert (config["mailbox_user"], config["mailbox_password"]) == ("b@gmail.com", "from a file")
    assert not {"base_dir", "mailbox_password_file", "max_result_view"} & config.keys()
    assert parse_settings(config).sandboxed and parse_settings(config).metrics.port == 9464
    assert own["shared_secret"] != config["shared_secret"] == gather(own, stored=config)["shared_secret"]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"security": {"modes": {"confinement": "off"}}}, "always sandboxes"),
        ({"folders": {"code": {"path": "/home/me/code"}}}, "Remove folders"),
        ({"transports": ["file"]}, "Put email"),
        ({"approval": "always"}, "leave out `approval"),
        ({"max_result_veiw": "full"}, "max_result_view"),
    ],
)
def test_settings_that_cannot_work_on_the_box_are_named(gather, settings, named):
    with pytest.raises(ConfigError, match=named):
        gather(MAILBOX | settings)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({}, "--mailbox"),
        ({"mailbox_user": "a@gmail.com"}, "PIGEON_MAILBOX_PASSWORD"),
        ({"mailbox_user": "a@example.org"}, "--imap-host"),
    ],
)
def test_a_script_is_told_how_to_supply_what_is_missing(gather, settings, remedy):
    with pytest.raises(UsageError, match=remedy):
        gather(settings)


def test_blocked_smtp_falls_back_to_gmails_api_where_there_is_a_sign_in(gather):
    config = gather(MAILBOX | {"auth": "oauth", "oauth_client_id": "app", "oauth_refresh_token": "refresh"})
    assert box_config.route_mail(config, "A cloud", frozenset({587}), insisted=False)["mail_send"] == "gmail"


def test_the_runner_reads_from_flys_environment_what_it_would_from_the_file(gather, monkeypatch):
    extras = {"workers": 2, "job_encryption": True, "runner_id": "", "additional_secrets": {"Work": new_secret()}}
    config = gather(MAILBOX | extras | {"transports": ["email"], "dri": {"cooldown_sec": 5}})
    for name, value in as_environment(config).items():
        monkeypatch.setenv(name, value)
    assert load_settings().model_dump() == parse_settings(config).model_dump()

"""`pigeon config`, on a box that has never run."""

import json
import os
import sys

import pytest

from homing_pigeon.config.dotted import as_json, find_setting, section_keys
from homing_pigeon.config.file import read_config, write_config
from homing_pigeon.config.loading import load_settings
from tests.support.boxes import base_config
from tests.support.runners import SANDBOX, pigeon


@pytest.fixture
def config(tmp_path):
    recipes = {"v1.2": "make"}
    write_config(tmp_path / "config.json", base_config(tmp_path, _note="mine", security=SANDBOX, recipes=recipes))
    return tmp_path / "config.json"


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("workers", " 3 ", 3),
        ("Max_Result_View", "Summary", "summary"),
        ("runner_id", "1.10", "1.10"),
        ("dri.enabled", "True", True),
        ("dri.telegram_chat_id", "-100123", "-100123"),
        ("dri.triggers.refusal", "true", {"enabled": True}),
        ("security.confinement.allowed_hosts", "a.example, *.b.example", ["a.example", "*.b.example"]),
        ("transports", '["file", "dtls"]', ["file", "dtls"]),
        ("recipes.v1.2.description", "Builds", "Builds"),
        ("recipes.test", "[ -f a ] && make", {"script": "[ -f a ] && make"}),
        ("key_policies.default.allowed_kinds", "ping", ["ping"]),
        ("metrics.port", "null", None),
        ("folders.app.path", "/srv/app ", "/srv/app"),
        ("folders.app", '{"path": "/srv/app", "keys": ["default"]}', {"keys": ["default"]}),
    ],
)
def test_a_value_is_read_as_people_type_it(owner, config, key, typed, value):
    assert "takes effect when one starts" in owner(config, "config", "set", key, typed)
    got = json.loads(owner(config, "config", "get", key, "--json"))
    assert got == (got | value if isinstance(value, dict) else value)
    assert (read_config(config)["_note"], load_settings(config).recipes["v1.2"].script) == ("mine", "make")
    assert not (config.parent / "state").exists()


def test_every_setting_can_be_set_to_what_get_prints(config):
    settings = load_settings(config)
    for dotted in section_keys():
        key = find_setting(dotted, {})
        value = as_json(key.value_in(settings), reveal=True)
        if value is not None:
            assert key.parse(value if isinstance(value, str) else json.dumps(value)) == value, dotted


def test_a_relative_path_is_from_where_the_owner_stands(owner, config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    owner(config, "config", "set", "folders.app.path", "project")
    assert read_config(config)["folders"] == {"app": {"path": str(tmp_path / "project")}}


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (("set", "max_result_view", "secret"), "attested"),
        (("set", "max_reslt_view", "full"), "nearest is max_result_view"),
        (("set", "workers.count", "2"), "one value"),
        (("set", "folders.app.writable", "true"), "folders.app.path"),
        (("set", "folders._app.path", "/srv"), "comment"),
        (("set", "transports", '["file"'), "starts like JSON"),
        (("set", "approval", "flagged"), "judge"),
        (("set", "inference.endpoint", "http://192.0.2.1/v1"), "must be on loopback"),
        (("set", "dri.urls", "nonesuch://hush"), r"dri.urls\[0\]"),
        (("set", "runner_id", "\udcff"), "UTF-8|unicode"),
        (("unset", "shared_secret"), "shared_secret: missing"),
        (("unset", "wrokers"), "nearest is workers"),
        (("get", "folders.app.path"), "folders.app is not set"),
    ],
)
def test_a_bad_key_or_value_changes_nothing(owner, config, words, named):
    before = config.read_bytes()
    with pytest.raises(owner.Refused, match=named) as refusal:
        owner(config, "config", *words)
    assert (config.read_bytes(), "hush" in str(refusal.value)) == (before, False)


def test_a_broken_config_is_mended_one_key_at_a_time(owner, config):
    write_config(config, read_config(config) | {"wrokers": 2, "judge": "maybe", "dri": {"enabeld": True}})
    with pytest.raises(owner.Refused, match=r"(?s)judge.*wrokers"):
        owner(config, "config", "check")
    assert "Not in force" in owner(config, "config", "unset", "wrokers")
    assert "Not in force" in owner(config, "config", "unset", "dri.enabeld")
    assert "Not in force" not in owner(config, "config", "set", "judge", "off")
    assert "are valid" in owner(config, "config", "check")


def test_secrets_come_from_standard_input_and_are_printed_only_when_asked_for(owner, config):
    assert pigeon("config", "set", "mailbox_password", "-", "--config", config, stdin="hush\r\n").returncode == 0
    assert owner(config, "config", "get", "mailbox_password") == "[secret]\n"
    assert owner(config, "config", "get", "mailbox_password", "--reveal") == "hush\n"


def test_a_change_that_the_environment_overrides_says_so(owner, config, monkeypatch):
    monkeypatch.setenv("PIGEON_WORKERS", "5")
    assert "Not in force: the environment (PIGEON_WORKERS)" in owner(config, "config", "set", "workers", "2")


@pytest.mark.needs_root
def test_an_edit_as_root_leaves_the_config_to_its_owner(owner, config):
    os.chown(config, 4242, 4242)
    owner(config, "config", "set", "workers", "2")
    assert (config.stat().st_uid, config.stat().st_mode & 0o777) == (4242, 0o600)


def edit_with(monkeypatch, added):
    program = f"import sys; t = open(sys.argv[1]).read(); open(sys.argv[1], 'w').write('{{{added},' + t[1:])"
    monkeypatch.setenv("VISUAL", f"{sys.executable} -c {json.dumps(program)}")


def test_edit_saves_a_valid_file_as_it_was_typed(owner, config, monkeypatch):
    edit_with(monkeypatch, '"workers":   3')
    assert "Saved" in owner(config, "config", "edit")
    assert config.read_text().startswith('{"workers":   3,')
    assert [path.name for path in config.parent.iterdir()] == ["config.json"]


@pytest.mark.parametrize("added", ['"wrokers": 3', "oops"])
def test_edit_keeps_a_bad_version_aside(owner, config, monkeypatch, added):
    edit_with(monkeypatch, added)
    before = config.read_bytes()
    with pytest.raises(owner.Refused, match="Your version is kept"):
        owner(config, "config", "edit")
    (draft,) = config.parent.glob(".config-*")
    assert (config.read_bytes(), added in draft.read_text(), draft.stat().st_mode & 0o777) == (before, True, 0o600)

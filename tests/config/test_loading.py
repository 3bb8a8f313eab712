import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from homing_pigeon.config.file import write_config
from homing_pigeon.config.loading import load, parse_settings
from homing_pigeon.config.secrets import new_secret, secret_values, weakness
from homing_pigeon.config.settings import Settings
from homing_pigeon.errors import ConfigError

SECRET, OTHER = new_secret(), new_secret()
BASE = {"shared_secret": SECRET, "transports": ["file"]}


@pytest.fixture
def saved(tmp_path):
    def save(**settings):
        write_config(tmp_path / "config.json", BASE | settings)
        return tmp_path / "config.json"

    return save


def faults(**settings):
    with pytest.raises(ConfigError) as raised:
        parse_settings(BASE | settings)
    return str(raised.value)


def test_all_faults_come_at_once_with_the_nearest_key_and_no_secret():
    said = faults(shared_secret="hunter2", max_result_veiw="x", judge="strict", security={"modes": {"confinment": 1}})
    for expected in ("shared_secret", "max_result_view", "'advisory'", "security.modes.confinment", "is confinement"):
        assert expected in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"transports": ["email"]}, "mailbox_password"),
        ({"require_review": True}, "require_review"),
        ({"security": {"modes": {"job_user": "enforce"}}}, "job_user"),
        ({"key_policies": {"nobody": {}}}, "no such key"),
        ({"key_policies": {"default": {"args_pattern": "(a"}}}, "RE2"),
        ({"additional_secrets": {"twin": SECRET}}, "same secret"),
        ({"additional_secrets": {"default": OTHER}}, "belong to shared_secret"),
        ({"sensors": {"lab": {"enabled": True, "key_id": "default"}}}, "sensors.lab.key_id"),
        ({"security": {"modes": {"audience": "enforce"}}}, "runner_id"),
        ({"security": {"confinement": {"allowed_hosts": ["example.org"]}}}, "only the sandbox"),
        ({"folders": {"app": {"path": "/srv"}}}, "only the sandbox"),
        ({"approval": "flagged"}, "judge is off"),
        ({"metrics": {"bind": "0.0.0.0"}}, "loopback"),
        ({"shared_secret_file": "/absent"}, "keep one"),
        ({"profile": "../x"}, "lockdown"),
        ({"workers": True}, "workers"),
    ],
)
def test_guard_that_cannot_hold_stops_the_start(settings, named):
    assert named in faults(**settings)


@given(
    st.dictionaries(
        st.sampled_from(sorted(Settings.model_fields)),
        st.recursive(
            st.none() | st.booleans() | st.integers() | st.text(max_size=5),
            lambda inner: (
                st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "modes", "path", ""]), inner)
            ),
            max_leaves=4,
        ),
        max_size=3,
    )
)
def test_any_value_loads_or_is_a_config_error(settings):
    try:
        assert parse_settings(BASE | settings).workers >= 1
    except ConfigError as error:
        assert SECRET not in str(error)


def test_references_idle_keys_load_with_one_warning(saved):
    loaded = load(saved(dag_mode=False, task_timeout=600, verbose=True, inference={"yara_rules": ""}, _note="hi"))
    (warning,) = loaded.warnings
    assert "dag_mode" in warning


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_as_windows_saves_it_and_people_type_it(saved, encoding):
    clean = load(saved(judge="enforce", workers=2)).settings
    path = saved()
    typed = BASE | {"judge": " Enforce", "workers": "2", "shared_secret": f"{SECRET} ", "transports": ["File "]}
    path.write_text(json.dumps(typed | {"workspace_root": ""}, indent=1), encoding=encoding, newline="\r\n")
    assert load(path).settings == clean


@pytest.mark.parametrize(
    ("text", "named"),
    [('{"a": 1,\n}', "line 2"), ('{"a":1,"a":2}', "twice"), ("[]", "object"), ("[" * 10**5, "deeply")],
    ids=range(4),
)
def test_unreadable_file_names_the_cause(saved, text, named):
    (path := saved()).write_text(text)
    with pytest.raises(ConfigError, match=named):
        load(path)


def test_environment_beats_the_file_which_beats_the_profile(saved, monkeypatch):
    monkeypatch.setenv("PIGEON_METRICS__PORT", "1234")
    loaded = load(saved(profile="hosted", judge="enforce", metrics={"port": 1}, security={"audit_max_lines": 5}))
    assert (loaded.settings.metrics.port, loaded.settings.judge, loaded.settings.sandboxed) == (1234, "enforce", True)
    assert [loaded.sources[key].split()[0] for key in ("metrics.port", "judge", "max_result_view")] == [
        *("environment", "config", "profile")
    ]


def test_another_profile_in_the_image_keeps_the_sandbox(saved, monkeypatch):
    monkeypatch.setenv("PIGEON_DEFAULT_PROFILE", "hosted")
    settings = load(saved(profile="pi-light")).settings
    assert (settings.sandboxed, settings.max_result_view, settings.metrics.port) == (True, "attested", None)
    assert not load(saved(security={"modes": {"confinement": "off"}})).settings.sandboxed


def test_misspelt_variable_is_not_ignored(saved, monkeypatch):
    monkeypatch.setenv("PIGEON_MAX_RESULT_VEIW", "attested")
    with pytest.raises(ConfigError, match="PIGEON_MAX_RESULT_VIEW"):
        load(saved())


def test_secrets_come_from_files(saved, tmp_path):
    (tmp_path / "main").write_text(f"\ufeff{SECRET}\r\n")
    (tmp_path / "other").write_text(OTHER)
    settings = load(
        saved(shared_secret="", shared_secret_file="main", additional_secrets_files={"b": "other"})
    ).settings
    assert secret_values(settings) == {SECRET, OTHER}
    assert SECRET not in repr(settings) + repr(list(settings.keyring))
    assert not list(settings.without_keys().keyring)


def test_config_that_others_can_change_is_refused(saved):
    (path := saved()).chmod(0o666)
    with pytest.raises(ConfigError, match="chmod 600"):
        load(path)


@pytest.mark.parametrize(
    "secret",
    ["9f3c1d7e5b2a48c6e0d4b8f1a7c3592", "a" * 64, "0123456789abcdef" * 4, "7f3a" * 16, "CHANGE_ME_" + "x9Qz7Lk2" * 3],
)
def test_guessable_secret_is_refused(secret):
    assert weakness(secret)


def test_128_random_bits_pass():
    source = random.Random(1)
    assert not any(weakness(source.randbytes(16).hex()) for _ in range(5000))

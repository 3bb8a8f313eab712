"""The runner starts with no sandbox only if the owner has said so, and refuses what needs one."""

import json
import plistlib
import shlex
import sys

import pytest

from homing_pigeon.cli import service_elsewhere
from homing_pigeon.config.loading import InvalidSettings, load, parse_settings
from homing_pigeon.config.portable import missing_consent
from homing_pigeon.errors import ConfigError
from tests.support.boxes import base_config
from tests.support.portable import PORTABLE
from tests.support.runners import pigeon


def test_without_consent_the_runner_names_both_ways_and_takes_no_job(new_box):
    refused = new_box(allow_no_sandbox=False).owner("run")
    assert refused.returncode == ConfigError.exit_code and "Traceback" not in refused.stderr
    assert "allow_no_sandbox" in refused.stderr and ("podman" in refused.stderr or sys.platform == "linux")


def test_init_with_consent_turns_approval_on_and_points_to_podman(tmp_path):
    config = tmp_path / "config.json"
    done = pigeon("init", "--transport", "file", "--no-sandbox", "--config", config, "--base-dir", tmp_path / "state")
    assert done.returncode == 0, done.stderr
    assert "NO SANDBOX" in done.stdout and "podman" in done.stdout
    settings = parse_settings(json.loads(config.read_bytes()) | {"backend": "portable"})
    assert (settings.approval, settings.sandboxed, missing_consent(settings)) == ("always", False, None)


def test_init_gives_no_consent_by_itself(tmp_path):
    assert pigeon("init", "--transport", "file", "--no-check", "--config", tmp_path / "config.json").returncode == 0
    settings = load(tmp_path / "config.json").settings
    assert settings.sandboxed and not settings.allow_no_sandbox


@pytest.mark.parametrize(
    ("named", "asked"),
    [
        ("security.modes.confinement", {"security": {"modes": {"confinement": "enforce"}}}),
        ("security.modes.confinement", {"profile": "hosted"}),
        ("confinement.allowed_hosts", {"security": {"confinement": {"allowed_hosts": ["example.org"]}}}),
        ("confinement.network", {"security": {"confinement": {"network": "none"}}}),
        ("confinement.max_memory_bytes", {"security": {"confinement": {"max_memory_bytes": 2**30}}}),
        ("default.allowed_hosts", {"key_policies": {"default": {"allowed_hosts": ["example.org"]}}}),
        ("default.max_services", {"key_policies": {"default": {"max_services": 1}}}),
        ("folders.f.review", {"folders": {"f": {"path": "/f", "writable": True, "review": True}}}),
        ("folders.f.hidden", {"folders": {"f": {"path": "/f", "writable": True, "hidden": [".env"]}}}),
        ("folders.f .read-only", {"folders": {"f": {"path": "/f"}}}),
    ],
)
def test_what_needs_the_sandbox_is_refused_by_name(tmp_path, named, asked):
    with pytest.raises(InvalidSettings, match=f"{named}.*sandbox.*, or "):
        parse_settings(base_config(tmp_path, **PORTABLE, **asked))


def test_a_senders_copy_of_a_sandboxed_config_still_loads(tmp_path):
    settings = parse_settings(base_config(tmp_path, backend="portable", profile="hosted"))
    assert settings.interpreter == ["sh"] and missing_consent(settings)


def test_the_texts_for_other_service_managers_keep_an_odd_path_whole(tmp_path):
    config = tmp_path / "it's 100% $HOME.json"
    config.write_text(json.dumps(base_config(tmp_path)))
    loaded = load(config)
    assert plistlib.loads(service_elsewhere.launchd_agent(loaded).encode())["ProgramArguments"][-1] == str(config)
    assert str(config).replace("%", "\\%") in shlex.split(service_elsewhere.crontab_line(loaded))
    assert str(config).replace("'", "''") in service_elsewhere.scheduled_task(loaded)

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from homing_pigeon.cli.main import app
from homing_pigeon.config.file import write_config
from homing_pigeon.errors import ConfigError, Unavailable, UsageError
from pigeon_deploy import record
from pigeon_deploy.record import DeploymentRecord
from pigeon_deploy.ssh import Login
from tests.support.boxes import base_config

FROZEN = (Path(__file__).parent / "fixtures/record-1.json").read_text()


def store(text):
    (folder := record.home() / "attic").mkdir(parents=True)
    (folder / "record.json").write_text(text)
    return folder / "record.json"


def test_a_record_of_the_first_format_opens_and_loses_nothing():
    path = store(FROZEN)
    attic = DeploymentRecord.load(" Attic ")
    assert (attic.kind, attic.image.version, str(attic.login)) == ("hetzner", "1.0.0", "root@192.0.2.7:22")
    attic.save()
    assert json.loads(path.read_text()).items() >= json.loads(FROZEN).items()


@pytest.mark.parametrize("text", [FROZEN.replace('"format": 1', '"format": 2'), FROZEN[:100], ""])
def test_a_newer_or_damaged_record_is_named_and_left(text):
    path = store(text)
    with pytest.raises(ConfigError, match=r"attic/record\.json"):
        DeploymentRecord.load("attic")
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["", "..", "a/b", "a,b=c", "-x", "x-", "a" * 31, "$(x)", "é"])
def test_a_name_that_could_change_a_path_or_a_selector_is_refused(name):
    with pytest.raises(UsageError):
        record.checked_name(name)


def test_the_name_may_be_left_out_only_while_there_is_one():
    DeploymentRecord(name="one", kind="fly").save()
    assert record.chosen_name(None) == "one"
    DeploymentRecord(name="two", kind="fly").save()
    with pytest.raises(UsageError, match="one, two"):
        record.chosen_name(None)


@pytest.mark.parametrize("words", ["pause", "run --once", "recover", "posture", "service install --print"])
def test_the_stored_config_is_never_taken_for_a_box_on_this_computer(words, tmp_path):
    """Neither in its folder, as the first release wrote it, nor as a copy elsewhere."""
    (attic := DeploymentRecord(name="attic", kind="fly")).save()
    settings = base_config(tmp_path)
    attic.write_config(settings)
    copy = Path(shutil.copy(attic.config_file, tmp_path))
    write_config(attic.config_file, settings)
    for config in (attic.config_file, copy):
        outcome = CliRunner().invoke(app, [*words.split(), "--config", str(config)])
        assert "pigeon-deploy exec --name attic --" in str(outcome.exception)
    assert not (tmp_path / "state").exists()


def test_two_runs_cannot_work_on_one_deployment():
    with (
        DeploymentRecord(name="one", kind="fly").locked(),
        pytest.raises(Unavailable),
        DeploymentRecord(name="one", kind="ssh").locked(),
    ):
        pass


def test_a_name_stays_with_its_place_and_its_pin():
    attic = DeploymentRecord(name="attic", kind="ssh", login=Login(host="a", user="me", known_host="a kind key"))
    assert attic.continued_as("ssh", Login.parse("root@a:22"), None).login.known_host == "a kind key"
    for elsewhere in (("ssh", Login.parse("me@b"), None), ("ssh", Login.parse("me@a:2"), None), ("fly", None, None)):
        with pytest.raises(UsageError, match="already on"):
            attic.continued_as(*elsewhere)

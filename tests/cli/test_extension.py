import json

import pytest
from typer.testing import CliRunner

from homing_pigeon.cli.main import app
from homing_pigeon.config.live import LiveConfig
from homing_pigeon.config.loading import load
from homing_pigeon.context import AppContext
from homing_pigeon.disclosure.redaction import redactor_for
from homing_pigeon.errors import PigeonError
from homing_pigeon.llm.client import LocalModel
from homing_pigeon.protocol.alerts import AlertFilter
from homing_pigeon.protocol.sealing import open_message
from homing_pigeon.senses.service import Senses
from homing_pigeon.store import alerts
from homing_pigeon.store.database import Database
from tests.support.boxes import make_box, wait_for
from tests.support.senses import sensor_settings, signed_alert, write_extension


@pytest.fixture
def pigeon(tmp_path):
    def run(*words):
        words = [*map(str, words), "--config", str(tmp_path / "config.json")]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def start_senses(tmp_path):
    started = []

    def start():
        loaded = load(tmp_path / "config.json")
        box = AppContext(LiveConfig(loaded), Database(loaded.settings.base_dir))
        started.append(Senses(box, LocalModel(box, redactor_for)))
        started[0].start()
        return box, started[0]

    yield start
    started[0].stop()


def test_a_new_sense_works_as_it_is_and_its_key_can_do_nothing_else(pigeon, start_senses, tmp_path):
    make_box(tmp_path, local_signals=False, local_signal_port=0, resources={"enabled": False})
    said = pigeon("extension", "new", "oven")
    box, _ = start_senses()
    key = box.settings.keyring.find("sense-oven")
    assert wait_for(lambda: alerts.list_alerts(box.db, AlertFilter(limit=1)))[0]["title"] == "oven is watching"
    assert box.settings.policy_for(key).allowed_kinds == ["sensor_alert"]
    assert "local_signals is now on" in said
    assert key.secret not in said


@pytest.mark.parametrize("name", ["../up", "_hidden", "resources", "taken", "keyed"])
def test_a_name_that_cannot_be_used_changes_nothing(pigeon, tmp_path, name):
    secrets = {"sense-keyed": sensor_settings()["additional_secrets"]["lab-key"]}
    folder = make_box(tmp_path, additional_secrets=secrets).settings.extensions_folder
    write_extension(folder, name="taken")
    before = (tmp_path / "config.json").read_text()
    with pytest.raises(PigeonError, match="Choose"):
        pigeon("extension", "new", name)
    assert ([path.name for path in folder.iterdir()], (tmp_path / "config.json").read_text()) == (["taken"], before)


def test_what_fails_review_is_not_added(pigeon, tmp_path):
    box = make_box(tmp_path)
    with pytest.raises(PigeonError, match=r"a\.py:1: ctypes needs the capability native"):
        pigeon("extension", "add", write_extension(tmp_path, {"a.py": "import ctypes"}))
    assert not box.settings.extensions_folder.exists()


def test_a_transport_is_added_without_a_key(pigeon, tmp_path):
    make_box(tmp_path)
    assert "`transports`" in pigeon("extension", "add", write_extension(tmp_path, kind="transport"))
    assert "additional_secrets" not in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize(("strictness", "verdict"), [("enforce", "refused"), ("advisory", "flagged")])
def test_review_shows_each_verdict_with_its_findings(pigeon, tmp_path, strictness, verdict):
    make_box(tmp_path, extensions_dir=str(tmp_path), extension_review=strictness, **sensor_settings())
    write_extension(tmp_path)
    write_extension(tmp_path, {"\x1b[2J.py": "import ctypes"}, name="nosy")
    write_extension(tmp_path, {"extension.json": "{"}, name="torn")
    rows = json.loads(pigeon("inspect", "review", "--json"))
    found = [(row["name"], row["enabled"], row["verdict"]) for row in rows]
    assert found == [("lab", True, "passed"), ("nosy", False, verdict), ("torn", False, "refused")]
    assert r"nosy: \x1b[2J.py:1: ctypes needs" in pigeon("inspect", "review")


def test_sources_are_withheld_and_released_by_name(pigeon, tmp_path):
    write_extension(make_box(tmp_path).settings.extensions_folder)
    assert "withheld by the owner" in pigeon("extension", "withhold", "lab", "code")
    assert "ready" in pigeon("extension", "release", "lab")
    with pytest.raises(PigeonError, match="It has: code"):
        pigeon("extension", "approve", "lab", "spec")


def test_alerts_and_briefs_are_listed_as_plain_text(pigeon, start_senses, tmp_path):
    make_box(tmp_path, **sensor_settings())
    assert (pigeon("alerts"), pigeon("briefs")) == ("No alerts.\n", "No briefs.\n")
    box, senses = start_senses()
    for text in (signed_alert(severity="high", title="Hot\x1b[2J"), signed_alert("oven", title="Open")):
        senses.accept(open_message(text.decode(), "", box.settings.keyring), "file")
    wait_for(lambda: alerts.latest_briefs(box.db, 1))
    assert [line.split()[-1] for line in pigeon("alerts").splitlines()] == ["TITLE", "Open", r"Hot\x1b[2J"]
    assert "Open" not in pigeon("alerts", "--severity", "High") + pigeon("alerts", "--sensor", "lab")
    assert r"High alert from lab: Hot\x1b[2J" in pigeon("briefs")

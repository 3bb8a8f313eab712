import json
import logging

import pytest

from homing_pigeon.senses.installing import EXAMPLES
from tests.support.boxes import wait_for
from tests.support.owner import Webhook
from tests.support.senses import SECRETS

THRESHOLDS = {"loss": {"max": 0.5}, "accuracy": {"min": 0.9}}


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


@pytest.fixture
def results(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results"


@pytest.fixture
def start_lab(make_watch, results, caplog):
    caplog.set_level(logging.INFO)

    def start(thresholds=THRESHOLDS):
        tunables = {"results_dir": str(results), "thresholds": thresholds}
        sensors = {"lab-results": {"enabled": True, "key_id": "key", "tunables": tunables}}
        return make_watch(extensions_dir=str(EXAMPLES), sensors=sensors, additional_secrets={"key": SECRETS["lab"]})

    return start


def test_a_dropped_result_becomes_a_brief_and_a_page(make_runner, results, webhook):
    paging = {"enabled": True, "urls": [webhook.url]}
    runner = make_runner(start=False, oracle_mode="deterministic", dri=paging)
    added = runner.owner("extension", "add", "lab-results")
    assert added.returncode == 0, added.stderr
    config = json.loads(runner.config_file.read_text())
    config["sensors"]["lab-results"]["tunables"] = {"results_dir": str(results), "thresholds": THRESHOLDS}
    runner.reconfigure(**config)
    runner.start()
    wait_for(lambda: "lab-results says: watching" in runner.log, "the sense to start")

    (results / "run-7.json").write_text(json.dumps({"metrics": {"loss": 0.83, "accuracy": 0.95}}))

    assert "run-7: loss is 0.83 (max 0.5)" in wait_for(lambda: webhook.pages, "the page", 60)[0]
    (brief,) = json.loads(runner.owner("briefs", "--json").stdout)
    assert "outside the owner's limits" in brief["text"]
    alerts = json.loads(runner.owner("alerts", "--json").stdout)
    assert [alert["signal"] for alert in alerts] == ["metric_threshold_crossed", "experiment_finished"]


def test_results_as_people_write_them_are_each_reported_once(start_lab, results, caplog):
    (results / "a.JSON").write_text('{\n"Loss ": NaN, "accuracy": 0.9}\n', encoding="utf-8-sig", newline="\r\n")
    (results / "b.json").write_text('{"metrics": {"loss"')
    (results / "c.txt").write_text("{}")
    (results / "d.json").write_text('{"experiment": "sweep", "job_id": "not an id", "metrics": {"accuracy": "0.2"}}')
    expected = ["a finished", "a: loss is nan (max 0.5)", "sweep finished", "sweep: accuracy is 0.2 (min 0.9)"]
    watch = start_lab()
    wait_for(lambda: len(watch.titles) == 4 and "b.json is skipped" in caplog.text)
    assert watch.titles == expected
    wait_for(lambda: len(list((watch.inbox.parent / "senses/lab-results/data").iterdir())) == 2)
    watch.stop()

    (results / "z.json").write_text("{}")
    watch = start_lab()
    wait_for(lambda: "z finished" in watch.titles)
    assert watch.titles == [*expected, "z finished"]


def test_thresholds_that_cannot_be_read_are_explained(start_lab, caplog):
    start_lab({"loss": 0.5})
    assert wait_for(lambda: "The tunable thresholds must look like" in caplog.text)

"""A real Prometheus scrapes a real runner, with the committed config, and answers every panel's query."""

import json
import math
import re
import shutil
import subprocess
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial

import pytest
import requests
import yaml

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.sender import Client
from tests.support.boxes import wait_for
from tests.support.images import CHECKOUT
from tests.support.runners import free_port

pytestmark = pytest.mark.needs("prometheus", "bwrap")

FOLDER = CHECKOUT / "appliance/dashboards"
GRAFANA_VARIABLES = {"$box": ".+", "$__range": "10m", "$__rate_interval": "10m", "$__interval": "10m"}


def panel_queries():
    for path in sorted((FOLDER / "grafana/dashboards").iterdir()):
        for panel in json.loads(path.read_text())["panels"]:
            for target in panel.get("targets", ()):
                query = target["expr"]
                for name, value in GRAFANA_VARIABLES.items():
                    query = query.replace(name, value)
                yield f"{path.stem}: {panel['title']} {target['refId']}", query


@pytest.fixture
def watched(make_runner, tmp_path):
    """A runner, and a function that asks the Prometheus which scrapes it."""
    exporter, web = free_port(), free_port()
    runner = make_runner(
        profile="hosted",
        metrics={"port": exporter},
        max_query_budget=0,
        dri={"enabled": True, "urls": [f"json://127.0.0.1:{free_port()}"], "digest_window_sec": 0},
        additional_secrets={"door": new_secret()},
        sensors={"door": {"enabled": True, "key_id": "door"}},
    )
    config = yaml.safe_load((FOLDER / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{exporter}"]
    (tmp_path / "prometheus.yml").write_text(yaml.dump(config))
    shutil.copy(FOLDER / "prometheus/alerts.yml", tmp_path)

    def values(query):
        with suppress(requests.ConnectionError):
            answer = requests.get(f"http://127.0.0.1:{web}/api/v1/query", {"query": query}, timeout=30)
            if answer.status_code != 503:
                assert answer.ok, f"{query}: {answer.text}"
                numbers = [float(series["value"][1]) for series in answer.json()["data"]["result"]]
                return [number for number in numbers if math.isfinite(number)]
        return []

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{web}"]
    with subprocess.Popen(["prometheus", *flags, "--log.level=warn"], cwd=tmp_path) as prometheus:
        try:
            wait_for(lambda: values("pigeon_jobs_total"), "the first scrape", timeout=60)
            yield runner, values
        finally:
            prometheus.kill()


def live_a_day(runner):
    runner.run("true", result_policy={"queries": [{"op": "tail"}]})
    runner.run("nosuchtool")
    runner.run("for i in $(seq 80); do sleep 30 & done; wait")
    alert = {"sensor": "door", "severity": "low", "title": "Opened", "observed_at": datetime.now(UTC).isoformat()}
    with closing(Client.from_config(runner.config_file, key_id="door")) as sensor:
        sensor.submit(kind="sensor_alert", api_version=1, **alert)
    write_config(runner.folder / "stranger.json", runner.config | {"shared_secret": new_secret()})
    with closing(Client.from_config(runner.folder / "stranger.json")) as stranger:
        for _ in range(6):
            stranger.submit("true")


def test_every_panel_has_data_and_the_rules_see_real_events(watched):
    runner, values = watched
    live_a_day(runner)
    queries = dict(panel_queries())
    assert len(queries) > 30
    for panel, query in queries.items():
        wait_for(partial(values, query), f"data for {panel}")

    for alert in ("PigeonRemediation", "PigeonKeyProbing"):
        wait_for(partial(values, f'ALERTS{{alertname="{alert}", alertstate="firing"}}'), alert)
    for name in set(re.findall(r"pigeon_\w+", (FOLDER / "prometheus/alerts.yml").read_text())):
        assert values(name), f"the rules use {name}, which the runner does not export"

    lamps = [queries[f"overview: {title} A"] for title in ("Runner", "Transports")]
    assert [values(lamp) for lamp in lamps] == [[1], [1]]
    runner.kill()
    wait_for(lambda: [values(lamp) for lamp in lamps] == [[0], [0]], "the lamps to turn red")

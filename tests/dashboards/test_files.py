"""The committed dashboards, rules and provisioning files."""

import runpy
import subprocess

import pytest
import yaml

from homing_pigeon.config.profiles import read_profile
from tests.support.images import CHECKOUT

FOLDER = CHECKOUT / "appliance/dashboards"


def read(name):
    return yaml.safe_load((FOLDER / name).read_text())


def test_committed_dashboards_are_current():
    built = runpy.run_path(str(FOLDER / "build.py"))["dashboards"]()
    committed = {path: path.read_text() for path in (FOLDER / "grafana/dashboards").iterdir()}
    assert committed == built, "run `make dashboards`"


@pytest.mark.needs("promtool")
@pytest.mark.parametrize("words", [("check", "config", "prometheus.yml"), ("test", "rules", "alerts.test.yml")])
def test_promtool_passes(words):
    done = subprocess.run(["promtool", *words], cwd=FOLDER / "prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_is_seen_to_fire():
    rules = {rule["alert"] for group in read("prometheus/alerts.yml")["groups"] for rule in group["rules"]}
    checks = [check for case in read("prometheus/alerts.test.yml")["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check["exp_alerts"]} == rules


def test_compose_stays_on_loopback_and_its_parts_find_each_other():
    services = read("compose.yaml")["services"]
    flags = dict(flag.split("=") for flag in services["prometheus"]["command"])
    assert flags["--web.listen-address"].startswith("127.0.0.1:")
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert not any("ports" in service for service in services.values())

    (source,) = read("grafana/provisioning/datasources/prometheus.yaml")["datasources"]
    assert source["url"] == f"http://{flags['--web.listen-address']}"
    (scrape,) = read("prometheus/prometheus.yml")["scrape_configs"]
    assert scrape["static_configs"] == [{"targets": [f"127.0.0.1:{read_profile('hosted')['metrics']['port']}"]}]

    mounts = {inside: outside for outside, inside, *_ in (mount.split(":") for mount in services["grafana"]["volumes"])}
    (provider,) = read("grafana/provisioning/dashboards/pigeon.yaml")["providers"]
    assert (FOLDER / mounts[provider["options"]["path"]] / "overview.json").is_file()

import os
import re
import shlex
import sys
import threading
import tomllib
from pathlib import Path

import pytest
import requests
from prometheus_client import CollectorRegistry, Gauge, start_http_server

from homing_pigeon.errors import Unavailable
from pigeon_deploy.providers import fly, fly_api
from pigeon_deploy.providers.target import MachineChoices
from pigeon_deploy.record import DeploymentRecord
from pigeon_deploy.tunnel import Tunnel

CHECKOUT = Path(__file__).parents[2]
MACAROON = "fm2" + "_abc"


def test_fly_toml_describes_the_same_machine():
    toml = tomllib.loads((CHECKOUT / "fly.toml").read_text())
    build, (mount,), (restart,), (guest,) = (toml.pop(key) for key in ("build", "mounts", "restart", "vm"))
    assert re.fullmatch("[a-z]{3}", toml.pop("primary_region"))
    described = {
        "image": "image",
        "env": toml.pop("env"),
        "guest": guest,
        "mounts": [{"volume": "volume", "path": mount["destination"]}],
        "restart": restart,
        "stop_config": {"signal": toml.pop("kill_signal"), "timeout": toml.pop("kill_timeout")},
    }
    assert described == fly.machine_config("image", "volume") and not toml
    assert (mount["source"], mount["initial_size"]) == (fly.VOLUME, f"{fly.VOLUME_GB}gb")
    assert f"VOLUME {mount['destination']}\n" in (CHECKOUT / build["dockerfile"]).read_text()
    assert (CHECKOUT / build["ignorefile"]).is_file()


@pytest.mark.parametrize(
    ("pasted", "sent"),
    [
        (f"FlyV1 {MACAROON}", f"FlyV1 {MACAROON}"),
        (f"bearer FlyV1  old,{MACAROON}", f"FlyV1 old,{MACAROON}"),
        ("Bearer plain", "Bearer plain"),
        ("plain", "Bearer plain"),
    ],
)
def test_a_token_is_sent_under_its_own_scheme(pasted, sent):
    assert fly_api.authorization(pasted) == sent


def test_the_relay_carries_metrics_and_the_tunnel_outlives_its_failures(tmp_path, monkeypatch, capsys):
    """flyctl is stood in for by a script that splits `--command` into words, as Fly does, and runs it here."""
    registry = CollectorRegistry()
    gauge = Gauge("pigeon_test", "More than a pipe holds.", ["n"], registry=registry)
    for number in range(5000):
        gauge.labels(number).set(number)
    exporter, _ = start_http_server(0, "127.0.0.1", registry)
    console = "import os, shlex, sys; os.execvp('sh', shlex.split(sys.argv[-1]))"
    (tmp_path / "fly").write_text(
        f"#!/bin/sh\n[ -e {tmp_path}/up ] || {{ echo no route >&2; exit 1; }}\n"
        f'exec {sys.executable} -c {shlex.quote(console)} "$@"\n'
    )
    (tmp_path / "fly").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    target = fly.Fly(DeploymentRecord(name="pigeon", kind="fly"), MachineChoices())
    target._app = "app"

    with Tunnel(0, target.relay_command(tmp_path, exporter.server_port)) as tunnel:
        threading.Thread(target=tunnel.serve_forever, args=(0.01,), daemon=True).start()
        address, port = tunnel.server_address
        with pytest.raises(requests.ConnectionError):
            requests.get(f"http://{address}:{port}/metrics", timeout=60)
        (tmp_path / "up").touch()
        metrics = requests.get(f"http://{address}:{port}/metrics", headers={"Accept-Encoding": ""}, timeout=60).text
        with pytest.raises(Unavailable, match="--port"):
            Tunnel(port, [])
        tunnel.shutdown()
    exporter.shutdown()
    assert address == "127.0.0.1" and metrics.endswith('pigeon_test{n="4999"} 4999.0\n')
    assert "no route" in capsys.readouterr().err

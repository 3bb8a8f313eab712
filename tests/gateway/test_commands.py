"""`pigeon gateway`, as its owner types it."""

import json

import pytest

from homing_pigeon.config.file import write_config
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import ConfigError
from homing_pigeon.gateway.config import load_sender_settings
from tests.support.gateways import SignIn
from tests.support.runners import pigeon

ONE_KEY = {"additional_secrets": {"web": new_secret()}, "transports": ["file"]}


def test_pair_token_clients_and_revoke(gateway):
    def owner(*words):
        return pigeon("gateway", *words, env={"HOMING_PIGEON_GATEWAY_STATE": str(gateway.state)})

    sign_in = SignIn(gateway, gateway.register(client_name="My \x1b[2J Phone").json()["client_id"])
    assert sign_in.type(owner("pair").stdout.splitlines()[-1])
    tokens = {"my-x1b-2j-phone": sign_in.exchange().json()["access_token"]}
    tokens["laptop"] = owner("token", "laptop", "--days", "2").stdout.splitlines()[-1]
    assert all(gateway.mcp(token).ok for token in tokens.values())
    assert "is in use" in owner("token", "Laptop").stderr
    listed = {row["name"]: row for row in json.loads(owner("clients", "--json").stdout)}
    assert all(listed[name]["used_at"] for name in tokens)
    assert listed["laptop"]["expires_at"] - listed["laptop"]["created_at"] == pytest.approx(2 * 86_400)
    for name, token in tokens.items():
        assert owner("revoke", name).returncode == 0
        assert gateway.mcp(token).status_code == 401
    assert "Nobody is let in as laptop" in owner("revoke", "laptop").stderr


def test_the_boxs_own_config_or_none_is_refused_with_the_fix(box, tmp_path):
    for config in (box.config_file, tmp_path / "none"):
        done = pigeon("gateway", "run", "--state-dir", tmp_path, env={"PIGEON_CONFIG": str(config)})
        assert (done.returncode, "--sender-config" in done.stderr) == (78, True)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (ONE_KEY | {"key_policies": {"web": {}}}, "box's own"),
        (ONE_KEY | {"additional_secrets": {"web": new_secret(), "other": new_secret()}}, "exactly one key"),
        (ONE_KEY, "bearer token"),
        (ONE_KEY | {"transport_queues": {"token": "short"}}, "at least 32"),
    ],
)
def test_other_configs_that_must_not_face_the_network(tmp_path, config, cause):
    write_config(tmp_path / "web.json", config)
    with pytest.raises(ConfigError, match=cause):
        load_sender_settings(tmp_path / "web.json", serve_queue=True)

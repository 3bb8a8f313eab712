"""Sensors, alerts and extensions for tests."""

import json
import time
import uuid

from homing_pigeon.config.secrets import new_secret
from homing_pigeon.protocol.fields import format_time
from homing_pigeon.protocol.signing import sign

SECRETS = {"lab": new_secret(), "oven": new_secret()}


def sensor_settings(**lab):
    """Two sensors, `lab` and `oven`, each with its key."""
    sensors = {name: {"enabled": True, "key_id": f"{name}-key"} for name in SECRETS}
    sensors["lab"] |= lab
    keys = {f"{name}-key": secret for name, secret in SECRETS.items()}
    return {"sensors": sensors, "additional_secrets": keys, "local_signal_port": 0, "resources": {"enabled": False}}


def alert_members(sensor="lab", **members):
    now = format_time(time.time())
    header = {"v": 1, "type": "job", "job_id": uuid.uuid4().hex, "issued_at": now, "kind": "sensor_alert"}
    about = {"sensor": sensor, "severity": "medium", "title": "Warm", "observed_at": now}
    return header | {"api_version": 1, "key_id": f"{sensor}-key"} | about | members


def signed_alert(sensor="lab", secret=None, **members):
    return sign(alert_members(sensor, **members), secret or SECRETS[sensor]).encode()


def write_extension(root, files=None, name="lab", **manifest):
    folder = root / name
    signals = [{"name": "too_hot", "description": "It passed its limit"}]
    usual = {
        "name": name,
        "version": "1",
        "api_version": 1,
        "kind": "sense",
        "description": "A lab",
        "signals": signals,
    }
    for path, content in ({"extension.json": json.dumps(usual | manifest)} | (files or {})).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder

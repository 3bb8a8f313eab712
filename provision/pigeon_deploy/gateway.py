"""The steps of a deploy for a public gateway: its settings, its proof, and linking a deployed box to it."""

import json
import re
import shlex
import ssl
from pathlib import Path
from typing import Any

import requests

from homing_pigeon.atomic import write_atomically
from homing_pigeon.config.loading import parse_settings
from homing_pigeon.config.secrets import new_secret
from homing_pigeon.errors import ConfigError, PigeonError, Unavailable, UsageError
from homing_pigeon.sender import Client
from pigeon_deploy import box_config, console
from pigeon_deploy.providers.target import Target, poll
from pigeon_deploy.record import Config, DeploymentRecord
from pigeon_deploy.roles import Role

BOX_WAIT_SEC = 90
_DOMAIN = re.compile(r"(?:https://)?((?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)+[a-z][a-z0-9-]{1,62})\.?/?", re.ASCII)


def checked_domain(text: str) -> str:
    if not (found := _DOMAIN.fullmatch(text.strip().lower())):
        raise UsageError(f"--domain takes a DNS name of the host, such as pigeon.example.org; not {text!r}.")
    return found[1]


def gather(stored: Config, file: Path | None) -> Config:
    """The gateway's settings: the key in `file` or the stored one, and a queue token, which is made once."""
    token = {"transport_queues": stored.get("transport_queues") or {"token": new_secret()}}
    if not file:
        return stored | token
    given = box_config.read(file)
    if given.get("shared_secret") or len(given.get("additional_secrets") or ()) != 1:
        raise ConfigError(
            f"{file} must hold exactly one assistant's key, and never the box's own secret. "
            "On the box, make it with: pigeon key add web --sender-config web.json"
        )
    settings = parse_settings(given, needs_mailbox=False)
    way = _way_to_box(settings.runner_id, settings.security.modes.audience, settings.max_job_bytes)
    return {"additional_secrets": given["additional_secrets"]} | way | token  # and none of the file's logins


def _way_to_box(runner_id: str | None, audience: str, max_job_bytes: int) -> Config:
    """The settings of a box that its senders must share."""
    addressed = {"runner_id": runner_id, "security": {"modes": {"audience": audience}}} if runner_id else {}
    return {"max_job_bytes": max_job_bytes} | addressed


class GatewayRole(Role):
    """`box` is the deployed box to link. Without one, the owner links theirs by hand."""

    def __init__(self, target: Target, box: Target | None) -> None:
        super().__init__(target)
        self._box = box

    def plan(self, config: Config) -> list[str]:
        assert self.record.gateway
        stored = DeploymentRecord.load(self.record.name)
        if self.record.image:
            if stored and stored.gateway == self.record.gateway:
                return []
            return [f"these extra return addresses: {', '.join(self.record.gateway.redirects) or 'none'}"]
        if not self._box:
            return [f"the key {', '.join(config['additional_secrets'])}, and a queue for the box to dial"]
        return [f"a new key, {self.record.name}, of the box {self._box.record.name}, which restarts to dial its queue"]

    def begin(self, config: Config, *, running: bool) -> Config:
        if not self._box or "additional_secrets" in config:
            return config
        self._refuse_second_queue(None)
        way = _way_to_box(*map(self._setting, ("runner_id", "security.modes.audience", "max_job_bytes")))
        console.step(f"Adding the key {self.record.name} to {self._box.record.name}")
        secret = self._json_from_box("key", "add", self.record.name)["secret"]
        config = config | way | {"additional_secrets": {self.record.name: secret}}
        self.record.save()
        self.record.write_config(config)  # at once, because the box shows a secret only this one time
        return config

    def prove(self, config: Config) -> None:
        url, token = self.target.public_url(), config["transport_queues"]["token"]
        await_public(url, token)
        if not self._box:
            write_atomically(self.record.token_file, f"{token}\n".encode())
            return
        self._link(self._box, f"{url}/queue", token)
        queue = {"transports": ["queues"], "transport_queues": {"url": f"{url}/queue", "token": token}}
        with Client(parse_settings(config | queue), key_id=next(iter(config["additional_secrets"]))) as box:
            box.status("deploy-check", BOX_WAIT_SEC)
        console.step("A question went through the gateway's queue, and the box's verified answer came back")

    def _refuse_second_queue(self, own_url: str | None) -> None:
        if "queues" in self._setting("transports") and (url := self._setting("transport_queues.url")) != own_url:
            raise UsageError(
                f"The box already takes jobs from the queue at {url}, and can have only one. "
                "Destroy that gateway first, or take `queues` out of its `transports`."
            )

    def _link(self, box: Target, queue_url: str, token: str) -> None:
        self._refuse_second_queue(queue_url)
        transports = self._setting("transports")
        if "queues" not in transports or self._token_on_box() != token:
            console.step(f"Pointing {box.record.name} at the gateway's queue")
            self._on_box("config", "set", "transport_queues.url", queue_url)
            self._on_box("config", "set", "transport_queues.token", "-", stdin=token)
            self._on_box("config", "set", "transports", json.dumps(list(dict.fromkeys([*transports, "queues"]))))
            box.restart()
        elif "queues" not in box.health().report:  # the last run was stopped before the restart
            box.restart()

    def _token_on_box(self) -> Any:
        return self._json_from_box("config", "get", "transport_queues.token", "--reveal")

    def removal_plan(self) -> list[str]:
        box = self._box and self._box.record.name
        return [f"its key and its queue on the box {box}, which restarts"] if box and self._key_name() else []

    def release(self) -> None:
        if not (key := self._key_name()):
            return
        if self._box:
            try:
                self._unlink(self._box, key)
            except PigeonError as error:  # a box that is down must not keep the gateway billing
                console.say(str(error), err=True)
            else:
                return
        console.say(
            f"On the box, run `pigeon key revoke {shlex.quote(key)}`, take `queues` out of its `transports`, "
            "and restart it."
        )

    def _unlink(self, box: Target, key: str) -> None:
        console.step(f"Revoking the key {key} on {box.record.name}, and removing the queue there")
        if any((row["name"], row["state"]) == (key, "active") for row in self._json_from_box("key", "list")):
            self._on_box("key", "revoke", key)
        if self._token_on_box() == self.record.read_config()["transport_queues"]["token"]:
            others = [name for name in self._setting("transports") if name != "queues"]
            self._on_box("config", "set", "transports", json.dumps(others))
            self._on_box("config", "unset", "transport_queues")
            box.restart()

    def _key_name(self) -> str | None:
        return next(iter(self.record.read_config().get("additional_secrets", ())), None)

    def _setting(self, key: str) -> Any:
        return self._json_from_box("config", "get", key)

    def _json_from_box(self, *args: str) -> Any:
        try:
            return json.loads(self._on_box(*args, "--json"))
        except ValueError:
            raise PigeonError(f"The box did not answer `pigeon {args[0]} {args[1]}` in JSON.") from None

    def _on_box(self, *args: str, stdin: str = "") -> str:
        assert self._box
        ok, output = self._box.capture(["pigeon", *args], stdin)
        if not ok:
            raise PigeonError(f"`pigeon {' '.join(args[:3])}` failed on {self._box.record.name}: {output}")
        return output


def await_public(url: str, token: str) -> None:
    """Wait until `url` shows a valid certificate, and is this gateway: it takes the queue's token and needs it."""
    console.step(f"Waiting for {url} and its certificate")
    faults = []

    def status(bearer: str) -> int:
        headers = {"Authorization": f"Bearer {bearer}"}
        trust = ssl.get_default_verify_paths().cafile or True
        return requests.get(
            f"{url}/queue/results?id=deploy-check", headers=headers, verify=trust, allow_redirects=False, timeout=15
        ).status_code

    def answers() -> bool:
        try:
            if (got := status("wrong")) == 401 and (got := status(token)) == 200:
                return True
            faults.append(f"it answers with status {got}")
        except requests.RequestException as error:
            faults.append(str(error))
        return False

    if not poll(answers, tries=90):
        raise Unavailable(
            f"The gateway runs, but {url} does not lead to it: {faults[-1]}. Check that the name points at the "
            "machine, and that ports 80 and 443 are open to all. Then run the same command again."
        )


def next_steps(target: Target) -> str:
    record, url = target.record, target.public_url()
    assert record.gateway
    link = (
        "On the box, add the queue to its transports, and then restart it:\n"
        f"  pigeon config set transport_queues.url {url}/queue\n"
        f"  pigeon config set transport_queues.token - <{shlex.quote(str(record.token_file))}\n"
        "  pigeon config set transports email,queues    # or whichever it has, and queues\n\n"
    )
    return (
        f"\n{'' if record.gateway.box else link}"
        f"Give your assistant:     {url}/mcp\n"
        f"Get its pairing code:    {record.exec_line} gateway pair\n"
        f"Or make a bearer token:  {record.exec_line} gateway token NAME"
    )
